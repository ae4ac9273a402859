rule_files: [../helm/crishim/files/alerts.yaml]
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
  - name: an agent that restarts and catches up is quiet, and each lasting fault fires
    interval: 1m
    input_series:
      - {series: 'up{job="crishim-agent",instance="well"}', values: 1x20 0x19}
      - {series: 'crishim_agent_log_readable{instance="well"}', values: 1x35 0x4}
      - {series: 'crishim_agent_backlog{instance="well"}', values: 9x19 0 9x19}
      - {series: 'crishim_agent_writes_total{instance="well",kind="event",result="ok"}', values: 0+5x40}
      - {series: 'crishim_agent_writes_total{instance="well",kind="event",result="failed"}', values: 0x34 1x5}
      - {series: 'crishim_agent_dropped_total{instance="well"}', values: 7x40}
      - {series: 'up{job="crishim-agent",instance="sick"}', values: 0x40}
      - {series: 'crishim_agent_log_readable{instance="sick"}', values: 0x40}
      - {series: 'crishim_agent_backlog{instance="sick"}', values: 9x40}
      - {series: 'crishim_agent_writes_total{instance="sick",kind="event",result="failed"}', values: 0+1x40}
      - {series: 'crishim_agent_dropped_total{instance="sick"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="sick",alertname="CrishimAgentDown"}', value: 1}
          - {labels: '{instance="sick",alertname="CrishimAgentCannotReadLog"}', value: 1}
          - {labels: '{instance="sick",alertname="CrishimAgentBehind"}', value: 1}
          - {labels: '{instance="sick",alertname="CrishimAgentCannotWrite"}', value: 1}
          - {labels: '{instance="sick",alertname="CrishimAgentDropping"}', value: 1}
  - name: a workload that ends badly fires once for all its nodes, and for an hour
    interval: 1m
    input_series:
      - {series: 'crishim_harms_total{instance="a",namespace="shop",workload="good"}', values: 0x80}
      - {series: 'crishim_kills_total{instance="a",namespace="shop",workload="good"}', values: 4x80}
      - {series: 'crishim_late_requests_total{instance="a",namespace="shop",workload="good"}', values: 0x80}
      - {series: 'crishim_grace_used_ratio_sum{instance="a",namespace="shop",workload="good"}', values: 0+0.5x80}
      - {series: 'crishim_grace_used_ratio_count{instance="a",namespace="shop",workload="good"}', values: 0+1x80}
      - {series: 'crishim_harms_total{instance="a",namespace="shop",workload="bad"}', values: 0 0 1x78}
      - {series: 'crishim_kills_total{instance="a",namespace="shop",workload="bad"}', values: 0 0 1x78}
      - {series: 'crishim_kills_total{instance="b",namespace="shop",workload="bad"}', values: 0 0 1x78}
      - {series: 'crishim_late_requests_total{instance="a",namespace="shop",workload="bad"}', values: 0 0 12x78}
      - {series: 'crishim_grace_used_ratio_sum{instance="a",namespace="shop",workload="bad"}', values: 0 0 0.95x78}
      - {series: 'crishim_grace_used_ratio_count{instance="a",namespace="shop",workload="bad"}', values: 0 0 1x78}
    promql_expr_test:
      - expr: count by (workload, alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{workload="bad",alertname="CrishimHarmedPods"}', value: 1}
          - {labels: '{workload="bad",alertname="CrishimPodsKilled"}', value: 1}
          - {labels: '{workload="bad",alertname="CrishimLateRequests"}', value: 1}
          - {labels: '{workload="bad",alertname="CrishimGraceNearlyUsed"}', value: 1}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 75m
        exp_samples: []
    alert_rule_test:
      - alertname: CrishimHarmedPods
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, workload: bad, severity: warning}
            exp_annotations:
              summary: A container of shop/bad was killed, or had its hook cut short, after crishim held it. See kubectl get podendings.
