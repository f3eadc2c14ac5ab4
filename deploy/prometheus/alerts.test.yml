# promtool test rules deploy/prometheus/alerts.test.yml
# Each case has a job in trouble and a job that only resembles it.
rule_files: [alerts.yml]

tests:
  - name: workers that are absent, down, unhealthy or not ready
    interval: 1m
    input_series:
      - { series: 'ucb_healthy{job="j", instance="down"}', values: 1x5 stale }
      - { series: 'up{job="j", instance="down"}', values: 1x5 0x14 stale }
      - { series: 'ucb_healthy{job="j", instance="sick"}', values: 0x20 stale }
      - { series: 'ucb_healthy{job="j", instance="well"}', values: 1x20 stale }
      - { series: 'up{job="database", instance="db"}', values: 0x20 stale }
      - { series: 'ucb_ready{job="j", instance="sick"}', values: 0x20 stale }
      - { series: 'ucb_ready{job="j", instance="well"}', values: 1x12 0x5 1 stale }
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - { labels: '{alertname="UcbWorkerUnhealthy", job="j", instance="down"}', value: 1 }
          - { labels: '{alertname="UcbWorkerUnhealthy", job="j", instance="sick"}', value: 1 }
          - { labels: '{alertname="UcbWorkerNotReady", job="j", instance="sick"}', value: 1 }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="UcbWorkerAbsent"}', value: 1 }

  - name: lag
    interval: 1m
    input_series:
      - &alive { series: ucb_healthy, values: 1x40 }
      - { series: 'ucb_lag_records{job="stuck", stage="ingest", partition="0"}', values: 7x20 }
      - { series: 'ucb_lag_records{job="stuck", stage="ingest", partition="1"}', values: 900-9x20 }
      - { series: 'ucb_lag_records{job="growing", stage="decide"}', values: 5+5x20 }
      - { series: 'ucb_lag_records{job="draining", stage="ingest"}', values: 9000-100x20 }
      - { series: 'ucb_lag_records{job="idle", stage="ingest"}', values: 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="UcbLagWithoutProgress", job="stuck", stage="ingest"}', value: 1 }
          - labels: '{alertname="UcbLagWithoutProgress", job="growing", stage="decide"}'
            value: 1

  - name: stream time
    interval: 1m
    input_series:
      - *alive
      - { series: 'ucb_pending_entries{job="stalled"}', values: 9x30 }
      - { series: 'ucb_records_read_total{job="stalled"}', values: 0+9x30 }
      - { series: 'ucb_stream_time_seconds{job="stalled", shard="0"}', values: 50x30 }
      - { series: 'ucb_stream_time_seconds{job="stalled", shard="1"}', values: 50+60x30 }
      - { series: 'ucb_pending_entries{job="unstarted"}', values: 9x30 }
      - { series: 'ucb_records_read_total{job="unstarted"}', values: 0+9x30 }
      - { series: 'ucb_pending_entries{job="moving"}', values: 9x30 }
      - { series: 'ucb_records_read_total{job="moving"}', values: 0+9x30 }
      - { series: 'ucb_stream_time_seconds{job="moving", shard="0"}', values: 50+60x30 }
      - { series: 'ucb_pending_entries{job="idle"}', values: 9x30 }
      - { series: 'ucb_records_read_total{job="idle"}', values: 9x30 }
      - { series: 'ucb_stream_time_seconds{job="idle", shard="0"}', values: 50x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="UcbStreamTimeStalled", job="stalled"}', value: 1 }
          - { labels: '{alertname="UcbStreamTimeStalled", job="unstarted"}', value: 1 }

  - name: clicks that do not join
    interval: 1m
    input_series:
      - *alive
      - { series: 'ucb_events_dropped_total{job="many", reason="late_click"}', values: 0+20x30 }
      - { series: 'ucb_clicks_total{job="many"}', values: 0+100x30 }
      - { series: 'ucb_events_dropped_total{job="all", reason="unmatched_click"}', values: 0+20x30 }
      - { series: 'ucb_events_dropped_total{job="few", reason="unmatched_click"}', values: 0+20x30 }
      - { series: 'ucb_clicks_total{job="few"}', values: 0+1000x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="UcbUnmatchedClicks", job="many"}', value: 1 }
          - { labels: '{alertname="UcbUnmatchedClicks", job="all"}', value: 1 }

  - name: drops, evictions and limits
    interval: 1m
    input_series:
      - { series: ucb_healthy, values: 1x70 }
      - { series: 'ucb_events_dropped_total{job="j", reason="malformed"}', values: 0x60 1x9 }
      - series: ucb_events_dropped_total{job="j", reason="lost_to_retention"}
        values: 0x60 500x9
      - { series: 'ucb_events_dropped_total{job="j", reason="too_many_arms"}', values: 0+1x70 }
      - { series: 'ucb_events_dropped_total{job="j", reason="duplicate_click"}', values: 0+9x70 }
      - { series: 'ucb_evicted_entries_total{job="j"}', values: 0+1x70 }
      - { series: 'ucb_unexported_arms{job="j"}', values: 12x70 }
      - { series: 'ucb_trim_denied{job="j"}', values: 1x70 }
      - { series: 'ucb_unexported_arms{job="well"}', values: 0x70 }
      - { series: 'ucb_trim_denied{job="well"}', values: 0x70 }
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="UcbDeadLetters", job="j", reason="malformed"}', value: 1 }
          - { labels: '{alertname="UcbEventsLost", job="j", reason="lost_to_retention"}', value: 1 }
          - { labels: '{alertname="UcbLimitReached", job="j", reason="too_many_arms"}', value: 1 }
          - { labels: '{alertname="UcbLimitReached", job="j"}', value: 1 }
          - { labels: '{alertname="UcbEvictions", job="j"}', value: 1 }
          - { labels: '{alertname="UcbJournalNotTrimmed", job="j"}', value: 1 }

  - name: totals that are born above zero are news, for 15 minutes
    interval: 1m
    input_series:
      - *alive
      - { series: 'ucb_events_dropped_total{reason="lost_to_retention"}', values: _x5 500x30 }
      - { series: 'ucb_events_dropped_total{reason="lost_to_compaction"}', values: _x5 7x30 }
      - { series: 'ucb_events_dropped_total{reason="malformed"}', values: _x5 1x30 }
      - { series: 'ucb_events_dropped_total{reason="unreadable_batch"}', values: _x5 0x30 }
      - { series: 'ucb_events_dropped_total{reason="refused_declaration"}', values: _x5 1x30 }
      - { series: ucb_evicted_entries_total, values: _x5 70x30 }
      - { series: ucb_forgotten_experiments_total, values: _x5 2x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="UcbEventsLost", reason="lost_to_retention"}', value: 1 }
          - { labels: '{alertname="UcbEventsLost", reason="lost_to_compaction"}', value: 1 }
          - { labels: '{alertname="UcbDeadLetters", reason="malformed"}', value: 1 }
          - { labels: '{alertname="UcbLimitReached", reason="refused_declaration"}', value: 1 }
          - { labels: '{alertname="UcbEvictions"}', value: 1 }
          - { labels: '{alertname="UcbExperimentsForgotten"}', value: 1 }
      - { expr: ALERTS, eval_time: 21m, exp_samples: [] }

  - name: after a night without workers, only totals that changed are news
    interval: 1m
    input_series:
      - { series: ucb_healthy, values: 1x630 }
      - series: ucb_events_dropped_total{job="more", instance="a", reason="lost_to_retention"}
        values: 500x20 stale
      - series: ucb_events_dropped_total{job="more", instance="b", reason="lost_to_retention"}
        values: _x600 501x30
      - series: ucb_events_dropped_total{job="reset", instance="a", reason="lost_to_retention"}
        values: 500x20 stale _x578 3x30
      - series: ucb_events_dropped_total{job="same", instance="a", reason="lost_to_retention"}
        values: 500x20 stale
      - series: ucb_events_dropped_total{job="same", instance="b", reason="lost_to_retention"}
        values: _x600 500x30
      - { series: ucb_evicted_entries_total, values: 70x20 stale _x578 70x30 }
      - { series: ucb_forgotten_experiments_total, values: 2x20 stale _x578 2x30 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS)
        eval_time: 602m
        exp_samples:
          - { labels: '{alertname="UcbEventsLost", job="more"}', value: 1 }
          - { labels: '{alertname="UcbEventsLost", job="reset"}', value: 1 }

  - name: wrong times
    interval: 1m
    input_series:
      - *alive
      - { series: 'ucb_records_read_total{job="many", instance="a"}', values: 0+100x30 }
      - { series: 'ucb_straggling_events_total{job="many", instance="a"}', values: 0+20x30 }
      - { series: 'ucb_retimed_events_total{job="many", instance="a"}', values: 0+20x30 }
      - { series: 'ucb_records_read_total{job="few", instance="b"}', values: 0+100x30 }
      - { series: 'ucb_straggling_events_total{job="few", instance="b"}', values: 0+2x30 }
      - { series: 'ucb_retimed_events_total{job="few", instance="b"}', values: 0+2x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="UcbStragglingEvents", job="many"}', value: 1 }
          - { labels: '{alertname="UcbRetimedEvents", job="many", instance="a"}', value: 1 }

  - name: old totals that move to another worker and back are not new events
    interval: 1m
    input_series:
      - *alive
      - series: ucb_events_dropped_total{instance="a", reason="malformed"}
        values: 900x30 stale _x4 900x4
      - series: ucb_events_dropped_total{instance="b", reason="malformed"}
        values: _x31 900x4 stale
      - { series: 'ucb_evicted_entries_total{instance="a"}', values: 70x30 stale _x4 70x4 }
      - { series: 'ucb_evicted_entries_total{instance="b"}', values: _x31 70x4 stale }
      - { series: 'ucb_impressions_total{instance="a"}', values: 0+10x30 stale _x4 360+10x4 }
      - { series: 'ucb_impressions_total{instance="b"}', values: _x31 310+10x4 stale }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 32m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 40m, exp_samples: [] }
      - expr: round(job_experiment:ucb_impressions:increase15m)
        eval_time: 40m
        exp_samples: [{ labels: "{}", value: 150 }]

  - name: traffic and weights
    interval: 1m
    input_series:
      - *alive
      - { series: 'ucb_weight{experiment="ignored", arm="a"}', values: 0.9x30 }
      - { series: 'ucb_weight{experiment="ignored", arm="b"}', values: 0.1x30 }
      - { series: 'ucb_impressions_total{experiment="ignored", arm="a"}', values: 0+500x30 }
      - { series: 'ucb_impressions_total{experiment="ignored", arm="b"}', values: 0+500x30 }
      - { series: 'ucb_weight{experiment="followed", arm="a"}', values: 0.9x30 }
      - { series: 'ucb_weight{experiment="followed", arm="b"}', values: 0.1x30 }
      - { series: 'ucb_impressions_total{experiment="followed", arm="a"}', values: 0+880x30 }
      - { series: 'ucb_impressions_total{experiment="followed", arm="b"}', values: 0+120x30 }
      - { series: 'ucb_holdout_ratio{experiment="held-out"}', values: 0.5x30 }
      - { series: 'ucb_weight{experiment="held-out", arm="a"}', values: 1x30 }
      - { series: 'ucb_impressions_total{experiment="held-out", arm="a"}', values: 0+600x30 }
      - { series: 'ucb_impressions_total{experiment="held-out", arm="rest"}', values: 0+400x30 }
      - { series: 'ucb_weight{experiment="flipping", arm="a"}', values: 1x8 0 1x8 0 1x8 0 1 }
      - { series: 'ucb_impressions_total{experiment="flipping", arm="a"}', values: 0+500x30 }
      - { series: 'ucb_impressions_total{experiment="flipping", arm="b"}', values: 0+500x30 }
      - { series: 'ucb_weight{experiment="quiet", arm="a"}', values: 1x30 }
      - { series: 'ucb_impressions_total{experiment="quiet", arm="a"}', values: 0x30 }
      - { series: 'ucb_impressions_total{experiment="quiet", arm="b"}', values: 0+5x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="UcbTrafficIgnoresWeights", experiment="ignored"}', value: 1 }
