# For `promtool test rules`: a night regresses at minute 1, and another passes at minute 30.
rule_files: [../../dashboards/rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'ray_raycap_nightly_ended_seconds{nightly="n",verdict="regressed"}', values: "_ 60 stale"}
      - {series: 'ray_raycap_nightly_ended_seconds{nightly="n",verdict="passed"}', values: "_x30 1800 stale"}
      - {series: 'ray_raycap_nightly_value{nightly="n",metric="cider",WorkerId="1"}', values: "_ 0.7 stale"}
      - {series: 'ray_raycap_nightly_value{nightly="n",metric="cider",WorkerId="2"}', values: "_x30 0.5 stale"}
      - {series: ray_raycap_backlog_rows, values: "9x40"}
    alert_rule_test:
      - eval_time: 20m
        alertname: RaycapNightWasBad
        exp_alerts:
          - exp_labels: {nightly: n, verdict: regressed, severity: page}
            exp_annotations: {summary: The latest night of n regressed}
      - {eval_time: 35m, alertname: RaycapNightWasBad, exp_alerts: []}
      - eval_time: 25m
        alertname: RaycapStalled
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Rows are waiting and no image moves. Are GPUs to be had?"}
    promql_expr_test:
      - expr: raycap:nightly_value
        eval_time: 3h
        exp_samples: [{labels: 'raycap:nightly_value{nightly="n",metric="cider"}', value: 0.5}]
