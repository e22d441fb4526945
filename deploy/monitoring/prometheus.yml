global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: envoy-rls
    static_configs:
      - targets: ["envoy-rls:8080"] # the HTTP port of each replica
