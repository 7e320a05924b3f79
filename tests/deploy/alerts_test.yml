# For `promtool test rules`. Each alert has series that must fire it and series that must not.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="convserve", instance="dead"}', values: 1 0+0x10}
      - {series: 'up{job="convserve", instance="restarted"}', values: 1 1 1 1 0 0 1+0x5}
      - {series: 'up{job="other", instance="other"}', values: 0+0x11}
    alert_rule_test:
      - {eval_time: 10m, alertname: ConvserveAbsent}
      - eval_time: 5m
        alertname: ConvserveDown
        exp_alerts:
          - exp_labels: {severity: critical, job: convserve, instance: dead}
            exp_annotations: {summary: dead does not answer scrapes.}

  - interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1+0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: ConvserveAbsent}
      - eval_time: 6m
        alertname: ConvserveAbsent
        exp_alerts:
          - exp_labels: {severity: critical, job: convserve}
            exp_annotations: {summary: Prometheus finds no server to scrape.}

  - interval: 1m
    input_series:
      - {series: 'convserve_device_healthy{device="cuda:0", instance="a"}', values: 1+0x20}
      - {series: 'convserve_device_healthy{device="cuda:1", instance="a"}', values: 1 1 0 1+0x17}
    alert_rule_test:
      - {eval_time: 1m, alertname: ConvserveDeviceFailed}
      - {eval_time: 15m, alertname: ConvserveDeviceFailed}
      - eval_time: 5m
        alertname: ConvserveDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, device: "cuda:1", instance: a}
            exp_annotations: {summary: "cuda:1 of a has failed; the server's log says why."}

  - interval: 1m
    input_series:
      - {series: 'convserve_model_ready{model="net", version="1"}', values: 1+0x10}
      - {series: 'convserve_model_ready{model="net", version="2"}', values: 0+0x10}
      - {series: 'convserve_model_ready{model="slow_copy", version="1"}', values: 0 0 1+0x8}
    alert_rule_test:
      - {eval_time: 1m, alertname: ConvserveModelFailed}
      - eval_time: 6m
        alertname: ConvserveModelFailed
        exp_alerts:
          - exp_labels: {severity: warning, model: net, version: "2"}
            exp_annotations: {summary: net version 2 did not load; convserve status says why.}

  - interval: 1m
    input_series:
      - {series: 'convserve_requests_total{model="full", code="OK"}', values: 0+90x15}
      - {series: 'convserve_requests_total{model="full", code="UNAVAILABLE"}', values: 0+10x15}
      - {series: 'convserve_requests_total{model="misused", code="OK"}', values: 0+50x15}
      - {series: 'convserve_requests_total{model="misused", code="INTERNAL"}', values: 0+1x15}
      - {series: 'convserve_requests_total{model="misused", code="INVALID_ARGUMENT"}', values: 0+50x15}
      - {series: 'convserve_requests_total{model="idle", code="INTERNAL"}', values: 7+0x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: ConvserveErrors
        exp_alerts:
          - exp_labels: {severity: critical, model: full}
            exp_annotations: {summary: 10% of the requests for full fail.}

  - interval: 1m
    input_series:
      - {series: 'convserve_request_duration_seconds_bucket{model="slow", le="2.5"}', values: 0+950x20}
      - {series: 'convserve_request_duration_seconds_bucket{model="slow", le="5"}', values: 0+1000x20}
      - {series: 'convserve_request_duration_seconds_bucket{model="slow", le="+Inf"}', values: 0+1000x20}
      - {series: 'convserve_request_duration_seconds_bucket{model="fast", le="2.5"}', values: 0+995x20}
      - {series: 'convserve_request_duration_seconds_bucket{model="fast", le="5"}', values: 0+1000x20}
      - {series: 'convserve_request_duration_seconds_bucket{model="fast", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvserveSlow
        exp_alerts:
          - exp_labels: {severity: warning, model: slow}
            exp_annotations: {summary: The 99th percentile of slow is over 2.5 seconds.}

  - interval: 1m
    input_series:
      - {series: 'convserve_queue_bytes{instance="full"}', values: 900+0x10}
      - {series: 'convserve_queue_limit_bytes{instance="full"}', values: 1000+0x10}
      - {series: 'convserve_queue_bytes{instance="bursty"}', values: 0 1000 0 1000 0 1000 0 1000}
      - {series: 'convserve_queue_limit_bytes{instance="bursty"}', values: 1000+0x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: ConvserveQueueNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: full holds 90% of --max-queue-bytes.}

  - interval: 1m
    input_series:
      - {series: 'convserve_device_busy_seconds_total{instance="a", device="cuda:0"}', values: 0+58x30}
      - {series: 'convserve_device_busy_seconds_total{instance="a", device="cuda:1"}', values: 0+50x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: ConvserveDeviceSaturated
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations: {summary: "cuda:0 of a is seldom idle; add a replica."}

  - interval: 1m
    input_series:
      - {series: 'convserve_plan_cache_evictions_total{model="varied"}', values: 0+50x30}
      - {series: 'convserve_requests_total{model="varied", code="OK"}', values: 0+100x30}
      - {series: 'convserve_plan_cache_evictions_total{model="steady"}', values: 0+5x30}
      - {series: 'convserve_requests_total{model="steady", code="OK"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: ConvservePlanCacheThrashing
        exp_alerts:
          - exp_labels: {severity: warning, model: varied}
            exp_annotations:
              summary: varied keeps dropping plans; raise --plan-cache-size or the memory limit.
