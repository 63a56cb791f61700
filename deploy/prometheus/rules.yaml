groups:
  - name: baton
    rules:
      - alert: BatonHasNoWorker
        # Of several coordinators, only the leader has workers.
        expr: sum by (namespace, job) (baton_workers{state="ready"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Baton has no worker that is ready
      - alert: BatonModelIsNotReady
        expr: baton_model_ready == 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} has been loading or waiting for 30 minutes; `baton status` says why"
      - alert: BatonRequestsFail
        expr: >
          sum by (namespace, job) (rate(gen_ai_server_request_duration_seconds_count{error_type=~"unavailable|failed|no_room"}[10m]))
          / sum by (namespace, job) (rate(gen_ai_server_request_duration_seconds_count[10m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: More than 5% of requests fail through no fault of their clients
      - alert: BatonKeepsRecovering
        expr: increase(baton_recoveries_total[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} keeps losing stages; the dashboard's events name the worker"
      - alert: BatonDeviceIsUnusable
        expr: baton_device_usable == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.worker }}/{{ $labels.device }} is unusable; run `baton doctor` there"
      - alert: BatonQueueDoesNotEmpty
        expr: baton_sequences_waiting > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Requests for {{ $labels.model }} have had to queue for 15 minutes; add a worker, or raise --streams"
      - alert: BatonCacheIsTooSmall
        expr: increase(baton_preemptions_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "Sequences of {{ $labels.model }} keep losing their cache; raise --cache-tokens, or use --kv q8_0"
      - alert: BatonLinkIsRelayed
        expr: baton_link_delay_seconds{path="relayed"}
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.from }} reaches {{ $labels.to }} only through the coordinator; `baton status` names the port to open"
