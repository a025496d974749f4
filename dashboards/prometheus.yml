# On the head node:  prometheus --config.file=dashboards/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [rules.yml]
scrape_configs:
  - job_name: ray
    authorization: {credentials_file: /root/.ray/auth_token}
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
