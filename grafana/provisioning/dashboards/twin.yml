apiVersion: 1

providers:
  - name: mrc-twin
    type: file
    options:
      path: /etc/grafana/dashboards
