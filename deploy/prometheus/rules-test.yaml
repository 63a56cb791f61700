# For `promtool test rules`.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: baton_workers{job="baton", instance="leader", state="ready"}
        values: 2+0x10 0+0x10
      - series: baton_workers{job="baton", instance="follower", state="ready"}
        values: 0+0x21
      - series: gen_ai_server_request_duration_seconds_count{job="baton", error_type="cancelled"}
        values: 0+10x21
      - series: gen_ai_server_request_duration_seconds_count{job="baton", error_type="unavailable"}
        values: 0+0x10 10+10x10
    alert_rule_test:
      - { eval_time: 10m, alertname: BatonHasNoWorker, exp_alerts: [] }
      - { eval_time: 10m, alertname: BatonRequestsFail, exp_alerts: [] }
      - eval_time: 20m
        alertname: BatonHasNoWorker
        exp_alerts:
          - exp_labels: { job: baton, severity: critical }
            exp_annotations: { summary: Baton has no worker that is ready }
      - eval_time: 20m
        alertname: BatonRequestsFail
        exp_alerts:
          - exp_labels: { job: baton, severity: critical }
            exp_annotations: { summary: More than 5% of requests fail through no fault of their clients }
