global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: envoy-rls
    # Each replica has its own counts, and the name has an address for each.
    dns_sd_configs: [{names: [ratelimit], type: A, port: 8080}]
