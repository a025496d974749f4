groups:
  - name: raycap-nights
    rules:
      # A night's gauges live for half a minute, and each night has series of its own. These hold
      # the latest night's figures until the next.
      - record: raycap:nightly_value
        expr: >-
          max by (nightly, metric) (ray_raycap_nightly_value)
          or last_over_time(raycap:nightly_value[1h])
      - record: raycap:nightly_rows
        expr: >-
          max by (nightly, origin) (ray_raycap_nightly_rows)
          or last_over_time(raycap:nightly_rows[1h])
      - record: raycap:nightly_ended_seconds
        expr: max by (nightly, verdict) (max_over_time(ray_raycap_nightly_ended_seconds[7d]))
      - alert: RaycapNightWasBad
        expr: >-
          raycap:nightly_ended_seconds{verdict=~"regressed|failed"}
          == on (nightly) group_left max by (nightly) (raycap:nightly_ended_seconds)
        labels: {severity: page}
        annotations: {summary: "The latest night of {{ $labels.nightly }} {{ $labels.verdict }}"}
      - alert: RaycapNightIsMissing
        expr: time() - max by (nightly) (raycap:nightly_ended_seconds) > 30 * 3600
        labels: {severity: ticket}
        annotations: {summary: "No night of {{ $labels.nightly }} has ended for 30 hours"}

  - name: raycap-runs
    rules:
      - alert: RaycapStalled
        expr: sum(ray_raycap_backlog_rows) > 0 unless sum(rate(ray_raycap_images_total[10m])) > 0
        for: 20m
        labels: {severity: ticket}
        annotations: {summary: "Rows are waiting and no image moves. Are GPUs to be had?"}
      - alert: RaycapRowsFail
        expr: sum(ray_raycap_rows{status="error"}) / sum(ray_raycap_rows{status!="reused"}) > 0.05
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Over 5% of this run's rows are errors"}
      - alert: RaycapCaptionersStarve
        expr: >-
          avg(rate(ray_raycap_busy_seconds_total{stage="caption"}[10m])) < 0.5
          and sum(ray_raycap_backlog_rows) > 0
        for: 20m
        labels: {severity: ticket}
        annotations: {summary: "Captioners are idle half the time. Allow more CPU workers"}
