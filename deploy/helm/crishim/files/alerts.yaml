# These expect two scrape jobs: crishim for the proxy, and crishim-agent, which must honour labels.
groups:
  - name: crishim
    rules:
      - alert: CrishimDown
        expr: up{job="crishim"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: crishim does not answer, and the node may have no runtime. Run crishim doctor.
      - alert: CrishimRuntimeDown
        expr: crishim_runtime_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The runtime behind crishim does not answer.
      - alert: CrishimRestarting
        expr: changes(process_start_time_seconds{job="crishim"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: crishim keeps restarting. See journalctl -u crishim.
      - alert: CrishimIsRelay
        expr: crishim_relay == 1
        labels: {severity: warning}
        annotations:
          summary: crishim could not start, and is a plain relay with no rules. crishim status says why.
      - alert: CrishimRestartPending
        expr: crishim_restart_pending == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An upgrade or restart has waited an hour for a moment with no start, hook or stop. See crishim status.
      - alert: CrishimRulesOff
        expr: crishim_layers_off > 0
        labels: {severity: warning}
        annotations:
          summary: Rules kept panicking and turned themselves off. Their calls are forwarded untouched.
      - alert: CrishimWatchDown
        expr: crishim_watch_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API watch is down, so shortened graces and force deletes are not enforced.
      - alert: CrishimBadConfig
        expr: crishim_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The configuration file was refused. crishim status names the line.
      - alert: CrishimLosingLogs
        expr: increase(crishim_dropped_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Log lines are being lost to a full or slow disk, or to a blocked reader.
  - name: crishim-agent
    rules:
      - alert: CrishimAgentDown
        expr: up{job="crishim-agent"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agent does not answer. Describe the node's crishim pod.
      - alert: CrishimAgentCannotReadLog
        expr: crishim_agent_log_readable == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot read the call log, so this node's endings are not published. See the agent's log.
      - alert: CrishimAgentBehind
        expr: crishim_agent_backlog > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agent has had Events or PodEndings waiting to be written for half an hour.
      - alert: CrishimAgentCannotWrite
        expr: increase(crishim_agent_writes_total{result="failed"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot deliver endings to the controller. See the logs of both.
      - alert: CrishimAgentDropping
        expr: increase(crishim_agent_dropped_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: The agent gave up on Events or PodEndings. kubectl crishim explain still finds those endings on the node.
  - name: crishim-endings
    rules:
      - alert: CrishimHarmedPods
        expr: sum by (namespace, workload) (increase(crishim_harms_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A container of {{ $labels.namespace }}/{{ $labels.workload }} was killed, or had its hook cut short, after crishim held it. See kubectl get podendings.
      - alert: CrishimPodsKilled
        expr: sum by (namespace, workload) (increase(crishim_kills_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A container of {{ $labels.namespace }}/{{ $labels.workload }} got SIGKILL. See kubectl get podendings.
      - alert: CrishimLateRequests
        expr: sum by (namespace, workload) (increase(crishim_late_requests_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Pods of {{ $labels.namespace }}/{{ $labels.workload }} lost requests as they ended. The annotation crishim.io/drain waits for them.
      - alert: CrishimGraceNearlyUsed
        expr: >-
          sum by (namespace, workload) (increase(crishim_grace_used_ratio_sum[1h]))
          / sum by (namespace, workload) (increase(crishim_grace_used_ratio_count[1h])) > 0.8
        labels: {severity: info}
        annotations:
          summary: Pods of {{ $labels.namespace }}/{{ $labels.workload }} take over 80% of their grace on average.
