# docker compose -f deploy/compose.yaml up --build
name: convserve

services:
  convserve:
    image: convserve:0.1.0
    build:
      context: ..
      target: cpu
    environment:
      CONVSERVE_CACHE_DIR: /var/cache/convserve
      CONVSERVE_MODEL_CONTROL_MODE: poll
    volumes:
      - ${MODELS:-../examples/models}:/models:ro
      - plans:/var/cache/convserve
      # For spill files.
      - /var/tmp
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    read_only: true
    cap_drop: [ALL]
    # Longer than --exit-timeout-secs.
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone may look. Signing in is off, since the administrator has a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/convserve.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  plans:
  metrics:
