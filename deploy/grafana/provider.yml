apiVersion: 1
providers:
  - name: ucb-stream
    type: file
    options: { path: /etc/grafana/dashboards }
