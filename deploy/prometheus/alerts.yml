# For a scrape job named `cdc`. docs/operations.md says what to do about each alert.
groups:
  - name: cdc
    rules:
      - alert: CdcDown
        expr: up{job="cdc"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "cdc on {{ $labels.instance }} does not answer."}
      - alert: CdcNotCapturing
        expr: cdc_capturing == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No process is capturing for the pipeline of {{ $labels.instance }}."}
      - alert: CdcLagging
        expr: cdc_lag_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Capture is {{ $value | humanizeDuration }} behind MySQL."}
      - alert: CdcViewLagging
        # A view is behind throughout a backfill. Raise `for` if yours take longer.
        expr: cdc_view_lag_seconds > 60
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "The view {{ $labels.view }} is {{ $value | humanizeDuration }} behind MySQL."}
      - alert: CdcWaiting
        expr: cdc_part_state{state="waiting"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.part }} on {{ $labels.instance }} is waiting for a server."}
      - alert: CdcFailed
        expr: cdc_part_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.part }} on {{ $labels.instance }} has failed, and is falling behind."}
      - alert: CdcBlind
        # MySQL first: with no broker, "rabbitmq" stands for dead letters in the state, which may be in MySQL.
        expr: cdc_measured{server="mysql"} == 0 or on (job, instance) cdc_measured == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} gets no figures from {{ $labels.server }}."}
      - alert: CdcBacklog
        expr: cdc_queue_messages > 10000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} messages are waiting in {{ $labels.queue }}."}
      - alert: CdcQueueUnread
        expr: cdc_queue_messages > 0 and cdc_queue_consumers == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Nothing reads {{ $labels.queue }}."}
      - alert: CdcDeadLetters
        expr: cdc_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} messages are dead letters."}
      - alert: CdcGap
        # A cause's counter appears with its first gap, which increase() alone would miss.
        expr: increase(cdc_gaps_total[1h]) > 0 or (cdc_gaps_total unless last_over_time(cdc_gaps_total[1h] offset 1h))
        labels: {severity: warning}
        annotations: {summary: "Some changes reached no queue ({{ $labels.cause }})."}
      - alert: CdcDrift
        expr: cdc_view_drift{kind!="foreign"} > 0
        labels: {severity: warning}
        annotations: {summary: "The last verify of {{ $labels.view }} found {{ $value }} {{ $labels.kind }} entries."}
      - alert: CdcReloadRefused
        expr: cdc_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its new listeners, and would not start with them."}
