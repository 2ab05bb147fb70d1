# Tests of alerts.yml. Run them with "promtool test rules alerts_test.yml".
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy deployment raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="delayer",instance="a"}', values: 1x70}
      - {series: 'delayer_info{job="delayer",instance="a"}', values: 1x70}
      - {series: 'delayer_ready{job="delayer",instance="a"}', values: 1x70}
      - {series: 'delayer_connected{job="delayer",instance="a"}', values: 1x70}
      - {series: 'delayer_partitions{job="delayer",instance="a"}', values: 16x70}
      - {series: 'delayer_partitions_owned{job="delayer",instance="a"}', values: 8x70}
      - {series: 'delayer_partitions_owned{job="delayer",instance="b"}', values: 8x70}
      - {series: 'delayer_problems{job="delayer",instance="a"}', values: 0x70}
      - {series: 'delayer_oldest_overdue_seconds{job="delayer",instance="a"}', values: 0.01x70}
      - {series: 'delayer_lateness_seconds_bucket{job="delayer",instance="a",le="0.005"}', values: 0+100x70}
      - {series: 'delayer_lateness_seconds_bucket{job="delayer",instance="a",le="+Inf"}', values: 0+100x70}
      - {series: 'delayer_refusing_targets{job="delayer",instance="a"}', values: 0x70}
      - {series: 'delayer_dead_letters{job="delayer",instance="a"}', values: 7x70}
      - {series: 'delayer_log_lag_messages{job="delayer",instance="a"}', values: 12x70}
      - {series: 'delayer_source_lag_messages{job="delayer",instance="a",stream="ORDERS"}', values: 3x70}
      - {series: 'delayer_source_missed_messages_total{job="delayer",instance="a",stream="ORDERS"}', values: 5x70}
      - {series: 'delayer_index_usage_ratio{job="delayer",instance="a"}', values: 0.5x70}
      - {series: 'delayer_processor_results_total{job="delayer",instance="a",processor="stamp",result="failed"}', values: 4x70}
      - {series: 'delayer_processor_results_total{job="delayer",instance="a",processor="stamp",result="filtered"}', values: 0+5x70}
      - {series: 'delayer_processors_version{job="delayer",instance="a"}', values: 3x70}
      - {series: 'delayer_processors_version{job="delayer",instance="b"}', values: 3x70}
      - {series: 'delayer_vacant_indexes{job="delayer",instance="a"}', values: 0x70}
      - {series: 'delayer_paused_patterns{job="delayer",instance="a"}', values: 0x70}
      - {series: 'up{job="other",instance="c"}', values: 0x70}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 70m
        exp_samples: []
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="delayer",instance="a"}', values: 1x60 0x10}
      - {series: 'delayer_info{job="delayer",instance="a"}', values: 1x60}
      - {series: 'delayer_connected{job="delayer",instance="a"}', values: 0x70}
      - {series: 'delayer_partitions{job="delayer",instance="a"}', values: 16x70}
      - {series: 'delayer_partitions_owned{job="delayer",instance="a"}', values: 8x70}
      - {series: 'delayer_problems{job="delayer",instance="a"}', values: 1x70}
      - {series: 'delayer_oldest_overdue_seconds{job="delayer",instance="a"}', values: 0+60x70}
      - {series: 'delayer_lateness_seconds_bucket{job="delayer",instance="a",le="1"}', values: 0+90x70}
      - {series: 'delayer_lateness_seconds_bucket{job="delayer",instance="a",le="5"}', values: 0+100x70}
      - {series: 'delayer_lateness_seconds_bucket{job="delayer",instance="a",le="+Inf"}', values: 0+100x70}
      - {series: 'delayer_refusing_targets{job="delayer",instance="a"}', values: 2x70}
      - {series: 'delayer_dead_letters{job="delayer",instance="a"}', values: 7x60 8x10}
      - {series: 'delayer_log_lag_messages{job="delayer",instance="a"}', values: 200000x70}
      - {series: 'delayer_source_lag_messages{job="delayer",instance="a",stream="ORDERS"}', values: 20000x70}
      - {series: 'delayer_source_missed_messages_total{job="delayer",instance="a",stream="ORDERS"}', values: 5x60 6x10}
      - {series: 'delayer_index_usage_ratio{job="delayer",instance="a"}', values: 0.9x70}
      - {series: 'delayer_processor_results_total{job="delayer",instance="a",processor="stamp",result="failed"}', values: 0+5x70}
      - {series: 'delayer_processors_version{job="delayer",instance="a"}', values: 3x70}
      - {series: 'delayer_processors_version{job="delayer",instance="b"}', values: 2x70}
      - {series: 'delayer_vacant_indexes{job="delayer",instance="a"}', values: 1x70}
      - {series: 'delayer_paused_patterns{job="delayer",instance="a"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="DelayerAbsent"}', value: 1}
          - {labels: '{alertname="DelayerInstanceDown"}', value: 1}
          - {labels: '{alertname="DelayerDisconnected"}', value: 1}
          - {labels: '{alertname="DelayerPartitionsUnowned"}', value: 1}
          - {labels: '{alertname="DelayerProblem"}', value: 1}
          - {labels: '{alertname="DelayerOverdue"}', value: 1}
          - {labels: '{alertname="DelayerLate"}', value: 1}
          - {labels: '{alertname="DelayerTargetRefusing"}', value: 1}
          - {labels: '{alertname="DelayerDeadLetters"}', value: 1}
          - {labels: '{alertname="DelayerLogLag"}', value: 1}
          - {labels: '{alertname="DelayerSourceLag"}', value: 1}
          - {labels: '{alertname="DelayerSourceMissed"}', value: 1}
          - {labels: '{alertname="DelayerIndexNearlyFull"}', value: 1}
          - {labels: '{alertname="DelayerProcessorFailing"}', value: 1}
          - {labels: '{alertname="DelayerProcessorVersionsDiffer"}', value: 1}
          - {labels: '{alertname="DelayerIndexVacant"}', value: 1}
          - {labels: '{alertname="DelayerLongPause"}', value: 1}
  - name: missed messages are noticed after an outage and in a new source, and a new instance's old count is not
    interval: 1m
    input_series:
      - {series: 'delayer_source_missed_messages_total{job="outage",instance="a",stream="ORDERS"}', values: 5x10 stale}
      - {series: 'delayer_source_missed_messages_total{job="outage",instance="b",stream="ORDERS"}', values: _x60 9x30}
      - {series: 'delayer_source_missed_messages_total{job="new",instance="a",stream="ORDERS"}', values: _x60 0x2 4x30}
      - {series: 'delayer_source_missed_messages_total{job="replaced",instance="a",stream="ORDERS"}', values: 5x59 stale}
      - {series: 'delayer_source_missed_messages_total{job="replaced",instance="b",stream="ORDERS"}', values: _x60 5x30}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DelayerSourceMissed",alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{job="outage"}', value: 1}
          - {labels: '{job="new"}', value: 1}
      - expr: ALERTS{alertname="DelayerSourceMissed"}
        eval_time: 85m
        exp_samples: []
  - name: absence is judged for each deployment
    interval: 1m
    input_series:
      - {series: 'delayer_ready{job="alive",instance="a"}', values: 1x1600}
      - {series: 'delayer_ready{job="alive",instance="b"}', values: 1x10 stale}
      - {series: 'delayer_ready{job="down",instance="c"}', values: 1x10 stale}
      - {series: 'up{job="down",instance="c"}', values: 1x10 0x1590}
      - {series: 'delayer_ready{job="removed",instance="d"}', values: 1x10 stale}
      - {series: 'delayer_ready{job="back",instance="e"}', values: 1x10 stale _x10 1x1600}
      - {series: 'up{job="back",instance="e"}', values: 1x1600}
      - {series: 'delayer_ready{job="starting",instance="f"}', values: 0x25 1x1600}
      - {series: 'delayer_ready{job="loading",instance="g"}', values: 0x1600}
      - {series: 'delayer_partitions{job="loading",instance="g"}', values: 16x1600}
      - {series: 'up{job="other",instance="h"}', values: 0x1600}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DelayerAbsent",alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{job="down"}', value: 1}
          - {labels: '{job="removed"}', value: 1}
          - {labels: '{job="back"}', value: 1}
          - {labels: '{job="starting"}', value: 1}
      - expr: count by (job) (ALERTS{alertname="DelayerAbsent",alertstate="firing"})
        eval_time: 26h
        exp_samples:
          - {labels: '{job="down"}', value: 1}
  - name: with no sidecar ever scraped, absence has no job
    interval: 1m
    input_series:
      - {series: 'up{job="other",instance="a"}', values: 1x10}
    alert_rule_test:
      - alertname: DelayerAbsent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 'No working sidecar is being scraped, so nothing may be leaving.'}
