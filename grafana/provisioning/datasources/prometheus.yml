apiVersion: 1

datasources:
  - name: Prometheus
    uid: mrc-twin-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      # The scrape interval. Grafana derives $__rate_interval from it.
      timeInterval: 1s
