# Each alert has an entry in docs/runbook.md. All workers of one pipeline must share a `job`, and
# no other workers may. Counters move between workers with their shard, hence `max` before `sum`.
groups:
  - name: ucb-stream
    rules:
      - record: job_reason:ucb_events_dropped:increase15m
        expr: |
          sum by (job, reason) (
            max by (job, shard, reason) (increase(ucb_events_dropped_total[15m])))
      - record: job_arm:ucb_impressions:increase15m
        expr: max by (job, experiment, arm) (increase(ucb_impressions_total[15m]))
      - record: job_experiment:ucb_impressions:increase15m
        expr: sum by (job, experiment) (job_arm:ucb_impressions:increase15m)

      # increase() sees nothing in a series that is born above zero, and a worker that finds events
      # lost as it starts has only such series. So each shard's total is recorded without its
      # worker, and carried on while no worker reports it. An alert compares it with 15 minutes ago.
      - record: job_shard_reason:ucb_events_dropped:last
        expr: |
          max by (job, shard, reason) (ucb_events_dropped_total{
            reason=~"malformed|unreadable_batch|lost_to_.*|too_many_.*|refused_declaration"})
          or last_over_time(job_shard_reason:ucb_events_dropped:last[6h])
      - record: job_shard:ucb_evicted_entries:last
        expr: |
          max by (job, shard) (ucb_evicted_entries_total)
          or last_over_time(job_shard:ucb_evicted_entries:last[6h])
      - record: job_shard:ucb_forgotten_experiments:last
        expr: |
          max by (job, shard) (ucb_forgotten_experiments_total)
          or last_over_time(job_shard:ucb_forgotten_experiments:last[6h])
      # A total is news if it is above zero and is not what it was: it rose, it was born, or it
      # began again after a reset.
      - record: job_reason:ucb_events_dropped:changed15m
        expr: |
          group by (job, reason) (
            job_shard_reason:ucb_events_dropped:last > 0
            unless job_shard_reason:ucb_events_dropped:last
              == last_over_time(job_shard_reason:ucb_events_dropped:last[6h] offset 15m))

      - alert: UcbWorkerAbsent
        expr: absent(ucb_healthy)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker is reporting.
          runbook: docs/runbook.md#ucbworkerabsent

      - alert: UcbWorkerUnhealthy
        expr: ucb_healthy == 0 or (up == 0 and on (job, instance) last_over_time(ucb_healthy[1d]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} fails its health check or does not answer."
          runbook: docs/runbook.md#ucbworkerunhealthy

      - alert: UcbWorkerNotReady
        expr: ucb_ready == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still waiting or restoring."
          runbook: docs/runbook.md#ucbworkernotready

      # resets() counts the times that a value fell. A lag that is being worked on often does.
      - alert: UcbLagWithoutProgress
        expr: count by (job, stage) (ucb_lag_records > 0 and resets(ucb_lag_records[5m]) == 0)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The lag of {{ $labels.stage }} is stuck or only growing.
          runbook: docs/runbook.md#ucblagwithoutprogress

      # Written with `unless`, so that it also fires if stream time has never started.
      - alert: UcbStreamTimeStalled
        expr: |
          sum by (job) (ucb_pending_entries) > 0
          and sum by (job) (rate(ucb_records_read_total[5m])) > 0
          unless min by (job) (max by (job, shard) (changes(ucb_stream_time_seconds[5m]))) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Events arrive but stream time stands still, so no id expires.
          runbook: docs/runbook.md#ucbstreamtimestalled

      # Some devices always have wrong clocks, so these two wait for a large and lasting share.
      - alert: UcbStragglingEvents
        expr: |
          sum by (job) (rate(ucb_straggling_events_total[5m]))
          > 0.1 * sum by (job) (rate(ucb_records_read_total[5m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the events arrive more than `grace` out of order.
          runbook: docs/runbook.md#ucbstragglingevents

      - alert: UcbRetimedEvents
        expr: rate(ucb_retimed_events_total[5m]) > 0.1 * rate(ucb_records_read_total[5m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the times that {{ $labels.instance }} reads are impossible.
          runbook: docs/runbook.md#ucbretimedevents

      - alert: UcbUnmatchedClicks
        expr: |
          sum by (job) (
            job_reason:ucb_events_dropped:increase15m{reason=~"unmatched_click|late_click"}) > 50
          unless
          sum by (job) (
            job_reason:ucb_events_dropped:increase15m{reason=~"unmatched_click|late_click"})
          < 0.1 * sum by (job) (max by (job, experiment, arm) (increase(ucb_clicks_total[15m])))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: For every ten clicks that count, at least one is late or has no impression.
          runbook: docs/runbook.md#ucbunmatchedclicks

      - alert: UcbDeadLetters
        expr: job_reason:ucb_events_dropped:changed15m{reason=~"malformed|unreadable_batch"}
        labels: { severity: warning }
        annotations:
          summary: Records went to the dead-letter topic as {{ $labels.reason }}.
          runbook: docs/runbook.md#ucbdeadletters

      - alert: UcbEventsLost
        expr: job_reason:ucb_events_dropped:changed15m{reason=~"lost_to_.*"}
        labels: { severity: critical }
        annotations:
          summary: Kafka deleted events before they were read.
          runbook: docs/runbook.md#ucbeventslost

      - alert: UcbEvictions
        expr: |
          group by (job) (
            job_shard:ucb_evicted_entries:last > 0
            unless job_shard:ucb_evicted_entries:last
              == last_over_time(job_shard:ucb_evicted_entries:last[6h] offset 15m))
        labels: { severity: warning }
        annotations:
          summary: Ids are let go before their window ends.
          runbook: docs/runbook.md#ucbevictions

      - alert: UcbLimitReached
        expr: |
          job_reason:ucb_events_dropped:changed15m{reason=~"too_many_.*|refused_declaration"}
          or sum by (job) (ucb_unexported_arms) > 0
        labels: { severity: warning }
        annotations:
          summary: There are too many arms or experiments.
          runbook: docs/runbook.md#ucblimitreached

      - alert: UcbExperimentsForgotten
        expr: |
          group by (job) (
            job_shard:ucb_forgotten_experiments:last > 0
            unless job_shard:ucb_forgotten_experiments:last
              == last_over_time(job_shard:ucb_forgotten_experiments:last[6h] offset 15m))
        labels: { severity: warning }
        annotations:
          summary: The counts of long-dead experiments were dropped to make room for new ones.
          runbook: docs/runbook.md#ucbexperimentsforgotten

      - alert: UcbJournalNotTrimmed
        expr: max by (job) (ucb_trim_denied) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The broker refuses to trim the journal, so it grows without end.
          runbook: docs/runbook.md#ucbjournalnottrimmed

      # The traffic that arms were due and did not get. Weights can change many times between
      # scrapes, so an arm is due only its lowest, and nothing of the holdout.
      - alert: UcbTrafficIgnoresWeights
        expr: |
          sum by (job, experiment) (clamp_min(
            min by (job, experiment, arm) (min_over_time(ucb_weight[15m]))
              * on (job, experiment) group_left ()
                (1 - max by (job, experiment) (ucb_holdout_ratio or 0 * ucb_weight))
            - job_arm:ucb_impressions:increase15m
              / on (job, experiment) group_left ()
                (job_experiment:ucb_impressions:increase15m > 1000),
          0)) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of an experiment's traffic goes against its weights.
          runbook: docs/runbook.md#ucbtrafficignoresweights
