# docker compose -f grafana/compose.yaml up, then open http://127.0.0.1:3000
#
# The twin listens on loopback, which a bridged container cannot reach. So both services share
# the host's network, and listen on loopback themselves. For Docker Desktop, see docs/monitoring.md.
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
      - --web.enable-remote-write-receiver
      - --storage.tsdb.retention.time=10y
      - --storage.tsdb.retention.size=10GB
    volumes:
      - mrc-twin-prometheus:/prometheus
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    depends_on: [prometheus]
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/training.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards:/etc/grafana/dashboards:ro

volumes:
  mrc-twin-prometheus:
