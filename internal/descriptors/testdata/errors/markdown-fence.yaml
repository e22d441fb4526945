# want: remove the Markdown fence
```yaml
domain: d
```
