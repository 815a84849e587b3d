# Would this run have paged anyone? Each rule looks at the last minute of Prometheus's time axis.
# None has a `for`, so its expression alone says when it would have fired on a backfilled run.
# Windows are differences, since increase() misses whatever a series' first sample holds.
groups:
  - name: mrc-twin
    rules:
      - alert: TwinJobFailed
        expr: twin_job_failures_total > 0
        labels: {severity: none}
        annotations:
          summary: "The simulated job of {{ $labels.run }} failed: {{ $labels.cause }}."

      - alert: TwinTrainingStalled
        expr: |
          twin_simulated_seconds_total - twin_simulated_seconds_total offset 1m
            > 5 * twin_step_p50_seconds
          and twin_steps_total == twin_steps_total offset 1m
        labels: {severity: none}
        annotations:
          summary: "No step of {{ $labels.run }} has ended for over five median step times."

      - alert: TwinSlowStep
        expr: |
          (
            1 * (twin_step_max_seconds unless twin_step_max_seconds == twin_step_max_seconds offset 1m)
            or histogram_quantile(1,
              twin_step_duration_seconds_bucket - twin_step_duration_seconds_bucket offset 1m)
          ) > 1.5 * twin_step_p50_seconds
        labels: {severity: none}
        annotations:
          summary: "A step of {{ $labels.run }} took over 1.5 times the median."

      - alert: TwinPacketLoss
        expr: |
          (twin_lost_packets_total - twin_lost_packets_total offset 1m or twin_lost_packets_total)
          / (twin_data_packets_total - twin_data_packets_total offset 1m or twin_data_packets_total)
          > 0.001
        labels: {severity: none}
        annotations:
          summary: "{{ $labels.run }} is losing over 0.1% of its data packets."

      - alert: TwinPlaneDegraded
        expr: |
          twin_delivered_bytes_total - twin_delivered_bytes_total offset 1m
          < ignoring (plane) group_left
          0.5 * avg without (plane) (twin_delivered_bytes_total - twin_delivered_bytes_total offset 1m)
        labels: {severity: none}
        annotations:
          summary: "{{ $labels.plane }} of {{ $labels.run }} carries under half of its share."

      - alert: TwinPathsDown
        expr: |
          sum without (state) (twin_evs{state="assumed_bad"}) / sum without (state) (twin_evs) > 0.05
        labels: {severity: none}
        annotations:
          summary: "Over 5% of the EVs of {{ $labels.run }} are assumed bad."
