# For `promtool test rules`. Each series has a sample a minute.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: nothing fires at the thresholds, for another job, or for a short fault
    interval: 1m
    input_series:
      - {series: 'up{job="cdc"}', values: 1 0 0 1x20}
      - {series: 'up{job="other"}', values: 0x20}
      - {series: cdc_capturing, values: 1 0 0 1x20}
      - {series: cdc_lag_seconds, values: 60x20}
      - {series: cdc_view_lag_seconds, values: 900x14 60x10}
      - {series: 'cdc_part_state{state="waiting"}', values: 1x4 0x20}
      - {series: 'cdc_part_state{state="failed"}', values: 1 0x20}
      - {series: 'cdc_part_state{state="working"}', values: 1x20}
      - {series: 'cdc_measured{server="mysql"}', values: 0x9 1x20}
      - {series: 'cdc_queue_messages{queue="busy"}', values: 10000x20}
      - {series: 'cdc_queue_consumers{queue="busy"}', values: 1x20}
      - {series: 'cdc_queue_messages{queue="idle"}', values: 0x20}
      - {series: 'cdc_queue_consumers{queue="idle"}', values: 0x20}
      - {series: cdc_dead_letters, values: 0x20}
      - {series: 'cdc_view_drift{kind="foreign"}', values: 5x20}
      - {series: cdc_reload_failed, values: 1x4 0x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 20m, exp_samples: []}

  - name: each lasting fault fires its alert
    interval: 1m
    input_series:
      - {series: 'up{job="cdc"}', values: 0x20}
      - {series: cdc_capturing, values: 0x20}
      - {series: cdc_lag_seconds, values: 61x20}
      - {series: cdc_view_lag_seconds, values: 61x20}
      - {series: 'cdc_part_state{state="waiting"}', values: 1x20}
      - {series: 'cdc_part_state{state="failed"}', values: 1x20}
      - {series: 'cdc_measured{server="mysql"}', values: 0x20}
      - {series: 'cdc_measured{server="rabbitmq"}', values: 0x20}
      - {series: cdc_queue_messages, values: 10001x20}
      - {series: cdc_queue_consumers, values: 0x20}
      - {series: cdc_dead_letters, values: 1x20}
      - {series: cdc_gaps_total, values: _x10 1x10}
      - {series: 'cdc_view_drift{kind="stale"}', values: 1x20}
      - {series: cdc_reload_failed, values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, server) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="CdcDown"}', value: 1}
          - {labels: '{alertname="CdcNotCapturing"}', value: 1}
          - {labels: '{alertname="CdcLagging"}', value: 1}
          - {labels: '{alertname="CdcViewLagging"}', value: 1}
          - {labels: '{alertname="CdcWaiting"}', value: 1}
          - {labels: '{alertname="CdcFailed"}', value: 1}
          - {labels: '{alertname="CdcBlind", server="mysql"}', value: 1}
          - {labels: '{alertname="CdcBacklog"}', value: 1}
          - {labels: '{alertname="CdcQueueUnread"}', value: 1}
          - {labels: '{alertname="CdcDeadLetters"}', value: 1}
          - {labels: '{alertname="CdcGap"}', value: 1}
          - {labels: '{alertname="CdcDrift"}', value: 1}
          - {labels: '{alertname="CdcReloadRefused"}', value: 1}

  - name: a gap's alert ends after an hour, and comes again with the next gap
    interval: 1m
    input_series:
      - {series: 'cdc_gaps_total{cause="truncated"}', values: 1x90 2x30}
    alert_rule_test:
      - {alertname: CdcGap, eval_time: 80m, exp_alerts: []}
      - alertname: CdcGap
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, cause: truncated}
            exp_annotations: {summary: Some changes reached no queue (truncated).}
