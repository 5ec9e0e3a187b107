# promtool test rules monitoring/alerts.test.yaml
# Each test also has series that must not fire: any alert that is not listed fails it.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: degraded share
    interval: 1m
    input_series:
      - {series: 'stepweave_runs_total{flow="bad", status="succeeded"}', values: 0+80x30}
      - {series: 'stepweave_runs_total{flow="bad", status="degraded"}', values: 0+20x30}
      - {series: 'stepweave_runs_total{flow="fine", status="succeeded"}', values: 0+99x30}
      - {series: 'stepweave_runs_total{flow="fine", status="degraded"}', values: 0+1x30}
      - {series: 'stepweave_runs_total{flow="quiet", status="degraded"}', values: 0+1x30}
      - {series: 'stepweave_runs_total{flow="idle", status="degraded"}', values: 500x30}
      - {series: 'stepweave_runs_total{flow="blip", status="succeeded"}', values: 0+100x30}
      - {series: 'stepweave_runs_total{flow="blip", status="degraded"}', values: 0x16 200x13}
    alert_rule_test:
      - {eval_time: 5m, alertname: StepweaveRunsDegraded}
      - eval_time: 20m
        alertname: StepweaveRunsDegraded
        exp_alerts:
          - exp_labels: {flow: bad, severity: warning}
            exp_annotations: {summary: 20% of the runs of bad are degraded}

  - name: queue growth
    interval: 1m
    input_series:
      - {series: 'stepweave_pool_queued{pool="growing"}', values: 0+5x30}
      - {series: 'stepweave_pool_queued{pool="steady"}', values: 50 52 49 51 50 48 52 50 51 49 50 52 49 51 50 53}
      - {series: 'stepweave_pool_queued{pool="draining"}', values: 0x4 200-10x20}
      - {series: 'stepweave_pool_queued{pool="bursts"}', values: 0 20 0 40 0 60 0 80 0 100 0 120 0 140 0 160}
      - {series: 'stepweave_pool_queued{pool="empty"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 8m, alertname: StepweaveQueueGrowing}
      - eval_time: 15m
        alertname: StepweaveQueueGrowing
        exp_alerts:
          - exp_labels: {pool: growing, severity: warning}
            exp_annotations: {summary: The queue of pool growing keeps growing}

  - name: rejections
    interval: 1m
    input_series:
      - {series: 'stepweave_pool_rejected_total{pool="full"}', values: 0+5x15}
      - {series: 'stepweave_pool_rejected_total{pool="once"}', values: 0x8 30x6}
    alert_rule_test:
      - eval_time: 10m
        alertname: StepweavePoolRejecting
        exp_alerts:
          - exp_labels: {pool: full, severity: warning}
            exp_annotations: {summary: Pool full keeps refusing work}

  - name: overrunning work
    interval: 1m
    input_series:
      - {series: 'stepweave_pool_overrunning{pool="hung"}', values: 0 2x9 0x5}
      - {series: 'stepweave_pool_overrunning{pool="brief"}', values: 0 1 0 1 1 0 0 1 1 1 1 0x5}
    alert_rule_test:
      - eval_time: 10m
        alertname: StepweaveWorkOverrunning
        exp_alerts:
          - exp_labels: {pool: hung, severity: warning}
            exp_annotations: {summary: Pool hung has work that is still running after its timeout}
      - {eval_time: 12m, alertname: StepweaveWorkOverrunning}

  - name: stuck runs
    interval: 1m
    input_series:
      - {series: 'stepweave_runs_total{flow="rose", status="stuck"}', values: 0x39 1x30}
      - {series: 'stepweave_runs_total{flow="born-at-1", status="stuck"}', values: _x40 1x30}
      - {series: 'stepweave_runs_total{flow="born-at-0", status="stuck"}', values: _x40 0x30}
      - {series: 'stepweave_runs_total{flow="long-ago", status="stuck"}', values: 3x70}
      - {series: 'stepweave_runs_total{flow="missed-scrapes", status="stuck"}', values: 3x19 _x15 3x35}
      - {series: 'stepweave_runs_total{flow="restarted", status="stuck"}', values: 3x39 0x30}
      - {series: 'stepweave_runs_total{flow="only-failed", status="failed"}', values: 0+1x70}
    alert_rule_test:
      - {eval_time: 39m, alertname: StepweaveRunStuck}
      - eval_time: 42m
        alertname: StepweaveRunStuck
        exp_alerts:
          - exp_labels: {flow: rose, status: stuck, severity: critical}
            exp_annotations:
              summary: A run of rose is stuck, and has left effects that somebody must put right
          - exp_labels: {flow: born-at-1, status: stuck, severity: critical}
            exp_annotations:
              summary: A run of born-at-1 is stuck, and has left effects that somebody must put right
      - {eval_time: 60m, alertname: StepweaveRunStuck}

  - name: the store
    interval: 1m
    input_series:
      - {series: 'stepweave_stored_runs{flow="order", status="stuck"}', values: 2x30 0x5}
      - {series: 'stepweave_stored_runs{flow="order", status="queued"}', values: 0+10x35}
      - {series: 'stepweave_stored_runs{flow="draining", status="queued"}', values: 900-10x35}
    alert_rule_test:
      - eval_time: 30m
        alertname: StepweaveStoredRunsStuck
        exp_alerts:
          - exp_labels: {flow: order, status: stuck, severity: critical}
            exp_annotations: {summary: 2 stored runs of order are still stuck}
      - {eval_time: 32m, alertname: StepweaveStoredRunsStuck}
      - eval_time: 30m
        alertname: StepweaveBacklogGrowing
        exp_alerts:
          - exp_labels: {flow: order, status: queued, severity: warning}
            exp_annotations: {summary: The backlog of order keeps growing}

  - name: waiting runs
    interval: 1m
    input_series:
      - {series: 'stepweave_stored_runs{flow="unanswered", status="waiting"}', values: 0+5x70}
      - {series: 'stepweave_stored_runs{flow="many", status="waiting"}', values: 100000x70}
      - {series: 'stepweave_stored_runs{flow="busy", status="waiting"}', values: 0+5x19 90+5x19 180+5x19 270+5x10}
      - {series: 'stepweave_stored_runs{flow="burst", status="waiting"}', values: 0x19 200x50}
    alert_rule_test:
      - {eval_time: 25m, alertname: StepweaveWaitingRunsGrowing}
      - eval_time: 60m
        alertname: StepweaveWaitingRunsGrowing
        exp_alerts:
          - exp_labels: {flow: unanswered, status: waiting, severity: warning}
            exp_annotations: {summary: More and more runs of unanswered are waiting}

  - name: late timers
    interval: 1m
    input_series:
      - {series: 'stepweave_timer_lateness_seconds{flow="no-slot"}', values: 0+60x10 0x5}
      - {series: 'stepweave_timer_lateness_seconds{flow="busy"}', values: 20x15}
      - {series: 'stepweave_timer_lateness_seconds{flow="restarted"}', values: 0x6 3600 1800 0x6}
    alert_rule_test:
      - eval_time: 8m
        alertname: StepweaveTimersLate
        exp_alerts:
          - exp_labels: {flow: no-slot, severity: warning}
            exp_annotations: {summary: "A waiting run of no-slot has been due for 8m 0s, and has not woken"}
      - {eval_time: 12m, alertname: StepweaveTimersLate}

  - name: missed ticks
    interval: 1m
    input_series:
      - {series: 'stepweave_schedule_last_miss_timestamp_seconds{flow="outage"}', values: 0x9 _x30 2390x30}
      - {series: 'stepweave_schedule_last_miss_timestamp_seconds{flow="never"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 5m, alertname: StepweaveTicksMissed}
      - eval_time: 41m
        alertname: StepweaveTicksMissed
        exp_alerts:
          - exp_labels: {flow: outage, severity: warning}
            exp_annotations: {summary: "Ticks of outage were missed, and got no run"}
      - {eval_time: 56m, alertname: StepweaveTicksMissed}

  - name: skipped ticks
    interval: 1m
    input_series:
      - {series: 'stepweave_schedule_ticks_total{flow="hung", outcome="started"}', values: 0+1x10 10x90}
      - {series: 'stepweave_schedule_ticks_total{flow="hung", outcome="overlapped"}', values: 0x10 1+1x90}
      - {series: 'stepweave_schedule_ticks_total{flow="slow", outcome="started"}', values: 0+1x100}
      - {series: 'stepweave_schedule_ticks_total{flow="slow", outcome="overlapped"}', values: 0+3x100}
      - {series: 'stepweave_schedule_ticks_total{flow="monthly", outcome="started"}', values: 1x100}
      - {series: 'stepweave_schedule_ticks_total{flow="monthly", outcome="overlapped"}', values: 0x100}
    alert_rule_test:
      - {eval_time: 60m, alertname: StepweaveTicksSkipped}
      - eval_time: 90m
        alertname: StepweaveTicksSkipped
        exp_alerts:
          - exp_labels: {flow: hung, severity: warning}
            exp_annotations: {summary: "No tick of hung gets a run, as an earlier run has not ended"}

  - name: a stalled schedule
    interval: 1m
    input_series:
      - {series: 'stepweave_schedule_next_tick_timestamp_seconds{flow="stalled"}', values: 60+60x4 300x15}
      - {series: 'stepweave_schedule_next_tick_timestamp_seconds{flow="fine"}', values: 60+60x20}
      - {series: 'stepweave_schedule_next_tick_timestamp_seconds{flow="removed"}', values: 60+60x4 NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
    alert_rule_test:
      - {eval_time: 10m, alertname: StepweaveScheduleStalled}
      - eval_time: 15m
        alertname: StepweaveScheduleStalled
        exp_alerts:
          - exp_labels: {flow: stalled, severity: critical}
            exp_annotations: {summary: A tick of stalled is overdue by 10m 0s}

  - name: memory and log lines
    interval: 1m
    input_series:
      - {series: 'stepweave_memory_rejected_total{instance="full"}', values: 0x9 4x10}
      - {series: 'stepweave_memory_rejected_total{instance="long-ago"}', values: 4x20}
      - {series: 'stepweave_log_lines_dropped_total{instance="unread"}', values: 0x9 90x10}
      - {series: 'stepweave_log_lines_dropped_total{instance="fine"}', values: 0x20}
    alert_rule_test:
      - eval_time: 11m
        alertname: StepweaveMemoryRejecting
        exp_alerts:
          - exp_labels: {instance: full, severity: warning}
            exp_annotations: {summary: Work was refused for lack of memory}
      - eval_time: 11m
        alertname: StepweaveLogLinesDropped
        exp_alerts:
          - exp_labels: {instance: unread, severity: warning}
            exp_annotations: {summary: "Log lines were dropped, as standard error is not read fast enough"}
      - {eval_time: 18m, alertname: StepweaveMemoryRejecting}
      - {eval_time: 18m, alertname: StepweaveLogLinesDropped}
