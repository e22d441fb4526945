# want: MERGE_DOMAIN_CONFIG
domain: d
---
domain: d
