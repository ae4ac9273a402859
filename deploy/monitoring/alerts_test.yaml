rule_files: [alerts.yaml]
tests:
  - name: a healthy node is quiet, and each fault of a sick one fires
    interval: 1m
    input_series:
      - {series: 'up{job="crishim",instance="well"}', values: 1x15}
      - {series: 'crishim_runtime_up{instance="well"}', values: 1x15}
      - {series: 'process_start_time_seconds{job="crishim",instance="well"}', values: 5x7 400x7}
      - {series: 'crishim_layers_off{instance="well"}', values: 0x15}
      - {series: 'crishim_watch_up{instance="well"}', values: 1x10 0x4}
      - {series: 'crishim_config_ok{instance="well"}', values: 1x15}
      - {series: 'crishim_dropped_lines_total{instance="well"}', values: 7x15}
      - {series: 'up{job="crishim",instance="sick"}', values: 0x15}
      - {series: 'crishim_runtime_up{instance="sick"}', values: 0x15}
      - {series: 'process_start_time_seconds{job="crishim",instance="sick"}', values: 0+60x15}
      - {series: 'crishim_layers_off{instance="sick"}', values: 1x15}
      - {series: 'crishim_watch_up{instance="sick"}', values: 0x15}
      - {series: 'crishim_config_ok{instance="sick"}', values: 0x15}
      - {series: 'crishim_dropped_lines_total{instance="sick"}', values: 0+1x15}
      - {series: 'crishim_relay{instance="well"}', values: 0x15}
      - {series: 'crishim_relay{instance="sick"}', values: 1x15}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{instance="sick"}', value: 8}
  - name: a pending restart fires only after an hour
    interval: 1m
    input_series:
      - {series: 'crishim_restart_pending{instance="well"}', values: 0x10 1x55}
      - {series: 'crishim_restart_pending{instance="sick"}', values: 1x65}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{instance="sick"}', value: 1}
