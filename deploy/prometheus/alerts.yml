groups:
  - name: convserve
    rules:
      - alert: ConvserveDown
        expr: up{job="convserve"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: ConvserveAbsent
        expr: absent(up{job="convserve"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no server to scrape.

      # At once, since a liveness probe may soon restart the process and hide it.
      - alert: ConvserveDeviceFailed
        expr: min_over_time(convserve_device_healthy[10m]) == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} has failed; the server's log says why."

      - alert: ConvserveModelFailed
        expr: convserve_model_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} version {{ $labels.version }} did not load; convserve status says why."

      # A client's own mistakes, such as INVALID_ARGUMENT, are not counted.
      - alert: ConvserveErrors
        expr: |
          sum by (model) (rate(convserve_requests_total{code=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
            / sum by (model) (rate(convserve_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} fail."

      # Raise the threshold for models that take large images.
      - alert: ConvserveSlow
        expr: |
          histogram_quantile(0.99,
            sum by (model, le) (rate(convserve_request_duration_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of {{ $labels.model }} is over 2.5 seconds."

      - alert: ConvserveQueueNearlyFull
        expr: avg_over_time(convserve_queue_bytes[5m]) / convserve_queue_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of --max-queue-bytes."

      - alert: ConvserveDeviceSaturated
        expr: rate(convserve_device_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} is seldom idle; add a replica."

      - alert: ConvservePlanCacheThrashing
        expr: |
          sum by (model) (rate(convserve_plan_cache_evictions_total[10m]))
            / sum by (model) (rate(convserve_requests_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} keeps dropping plans; raise --plan-cache-size or the memory limit."
