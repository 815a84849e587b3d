# Scrapes a twin on this machine. A run can be over in a minute, hence the short interval.
global:
  scrape_interval: 1s
  evaluation_interval: 1s

rule_files: [alerts.yml]

storage:
  tsdb:
    # Admits what `twin backfill` sends about the past.
    out_of_order_time_window: 10y

scrape_configs:
  - job_name: twin
    static_configs:
      - targets: ["127.0.0.1:19464"]
