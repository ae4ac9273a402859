# These expect the scrape job to be named crishim.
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
