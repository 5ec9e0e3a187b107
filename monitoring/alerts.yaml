# Prometheus alert rules for stepweave. List this file under `rule_files`, and fit the thresholds to your flows.
groups:
  - name: stepweave
    rules:
      - alert: StepweaveRunsDegraded
        # The second part keeps one bad run of a quiet flow from counting as a share.
        expr: |
          sum by (job, flow) (rate(stepweave_runs_total{status="degraded"}[5m]))
            / sum by (job, flow) (rate(stepweave_runs_total[5m])) > 0.05
          and sum by (job, flow) (increase(stepweave_runs_total[5m])) >= 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.flow }} are degraded"

      - alert: StepweaveQueueGrowing
        # By more than one a minute, without once emptying.
        expr: deriv(stepweave_pool_queued[10m]) * 60 > 1 and min_over_time(stepweave_pool_queued[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of pool {{ $labels.pool }} keeps growing"

      - alert: StepweavePoolRejecting
        # A queue that is full has stopped growing.
        expr: rate(stepweave_pool_rejected_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} keeps refusing work"

      - alert: StepweaveWorkOverrunning
        expr: stepweave_pool_overrunning > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has work that is still running after its timeout"

      - alert: StepweaveRunStuck
        # `increase` is blind to a counter that is first scraped at 1, so the second part finds series that are new.
        expr: |
          increase(stepweave_runs_total{status="stuck"}[15m]) > 0
          or (
            max_over_time(stepweave_runs_total{status="stuck"}[15m]) > 0
            unless last_over_time(stepweave_runs_total{status="stuck"}[1h] offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "A run of {{ $labels.flow }} is stuck, and has left effects that somebody must put right"

      - alert: StepweaveStoredRunsStuck
        # Unlike the one above, this lasts until they are retried or discarded.
        expr: stepweave_stored_runs{status="stuck"} > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} stored runs of {{ $labels.flow }} are still stuck"

      - alert: StepweaveBacklogGrowing
        expr: |
          deriv(stepweave_stored_runs{status="queued"}[10m]) * 60 > 1
          and min_over_time(stepweave_stored_runs{status="queued"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.flow }} keeps growing"

      - alert: StepweaveWaitingRunsGrowing
        # `resets` counts the times that a series fell. Runs that wait are normal, but not if their number only rises.
        expr: |
          deriv(stepweave_stored_runs{status="waiting"}[30m]) * 60 > 1
          and resets(stepweave_stored_runs{status="waiting"}[30m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "More and more runs of {{ $labels.flow }} are waiting"

      - alert: StepweaveTimersLate
        expr: stepweave_timer_lateness_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A waiting run of {{ $labels.flow }} has been due for {{ $value | humanizeDuration }}, and has not woken"

      - alert: StepweaveTicksMissed
        expr: time() - (stepweave_schedule_last_miss_timestamp_seconds > 0) < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "Ticks of {{ $labels.flow }} were missed, and got no run"

      - alert: StepweaveTicksSkipped
        # One slow run skips a few ticks, which is what `overlap: skip` is for. This is for a run that does not end.
        expr: |
          sum by (job, flow) (increase(stepweave_schedule_ticks_total{outcome="overlapped"}[1h])) > 0
          unless sum by (job, flow) (increase(stepweave_schedule_ticks_total{outcome="started"}[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No tick of {{ $labels.flow }} gets a run, as an earlier run has not ended"

      - alert: StepweaveScheduleStalled
        expr: time() - stepweave_schedule_next_tick_timestamp_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A tick of {{ $labels.flow }} is overdue by {{ $value | humanizeDuration }}"

      - alert: StepweaveMemoryRejecting
        expr: increase(stepweave_memory_rejected_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Work was refused for lack of memory

      - alert: StepweaveLogLinesDropped
        expr: increase(stepweave_log_lines_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Log lines were dropped, as standard error is not read fast enough
