# Alerts for delayer. docs/operations/operating.md says what to do about each.
# The rules assume that each deployment of delayer is scraped as one Prometheus job.
groups:
  - name: delayer
    rules:
      # A deployment counts as absent if it was seen in the last day, and then for as long as its job has
      # a target. A sidecar reports delayer_partitions only while it has its streams open.
      - alert: DelayerAbsent
        expr: >-
          (
            group by (job) (max_over_time(delayer_ready[1d]))
            or group by (job) (ALERTS{alertname="DelayerAbsent"} and on (job) up)
          )
          unless on (job) (delayer_ready == 1 or delayer_partitions)
          or on () absent(delayer_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No working sidecar is being scraped{{ with $labels.job }} in job {{ . }}{{ end }}, so nothing may be leaving.'
      - alert: DelayerInstanceDown
        expr: up == 0 and on (job, instance) max_over_time(delayer_info[1h])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Sidecar {{ $labels.instance }} does not answer.'
      - alert: DelayerDisconnected
        expr: delayer_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Sidecar {{ $labels.instance }} is not connected to nats-server.'
      - alert: DelayerPartitionsUnowned
        expr: max by (job) (delayer_partitions) - sum by (job) (delayer_partitions_owned) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} partitions have no owner, and their messages wait.'
      - alert: DelayerProblem
        expr: delayer_problems > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Sidecar {{ $labels.instance }} has a problem, which "delayer status" names.'
      - alert: DelayerOverdue
        expr: max by (job) (delayer_oldest_overdue_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'A message has been due for {{ $value | humanizeDuration }}.'
      - alert: DelayerLate
        expr: histogram_quantile(0.99, sum by (job, le) (rate(delayer_lateness_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'One delivery in a hundred is over {{ $value | humanizeDuration }} late.'
      - alert: DelayerTargetRefusing
        expr: sum by (job) (delayer_refusing_targets) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} subjects have a target that takes no messages.'
      - alert: DelayerDeadLetters
        expr: max by (job) (delayer_dead_letters - min_over_time(delayer_dead_letters[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} new dead letters in 15 minutes.'
      - alert: DelayerLogLag
        expr: delayer_log_lag_messages > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Sidecar {{ $labels.instance }} is {{ $value | humanize }} messages behind the log.'
      - alert: DelayerSourceLag
        expr: max by (job, stream, filter) (delayer_source_lag_messages) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The log is {{ $value | humanize }} messages behind stream {{ $labels.stream }}.'
      # Messages are often missed during an outage, in which nothing is scraped. So the count is also
      # compared with the last one from before the 15 minutes, which another instance may have reported.
      - alert: DelayerSourceMissed
        expr: >-
          max by (job, stream, filter) (delayer_source_missed_messages_total)
            - max by (job, stream, filter) (last_over_time(delayer_source_missed_messages_total[1d] offset 15m)) > 0
          or max by (job, stream, filter) (increase(delayer_source_missed_messages_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Messages of stream {{ $labels.stream }} on {{ $labels.filter }} never reached the log.'
      - alert: DelayerIndexNearlyFull
        expr: max by (job) (delayer_index_usage_ratio) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A partition uses {{ $value | humanizePercentage }} of --index-limit.'
      - alert: DelayerProcessorFailing
        expr: sum by (job, processor) (rate(delayer_processor_results_total{result="failed"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Processor {{ $labels.processor }} keeps failing.'
      - alert: DelayerProcessorVersionsDiffer
        expr: max by (job) (delayer_processors_version) != min by (job) (delayer_processors_version)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The instances run different versions of the processors.'
      - alert: DelayerIndexVacant
        expr: max by (job) (delayer_vacant_indexes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} instance indexes are vacant, and the other instances carry their partitions.'
      - alert: DelayerLongPause
        expr: max by (job) (delayer_paused_patterns) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'Subjects have been paused for over an hour.'
