# Scrapes a twin on this machine. A run can be over in a minute, hence the short interval.
global:
  scrape_interval: 1s

scrape_configs:
  - job_name: twin
    static_configs:
      - targets: ["127.0.0.1:19464"]
