# Alert rules for pgtandem. Name this file under rule_files in prometheus.yml, and
# call the scrape job "pgtandem". The thresholds are starting points.
groups:
  - name: pgtandem
    rules:
      - alert: PgtandemDown
        expr: up{job="pgtandem"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: PgtandemNotReady
        expr: pgtandem_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: PgtandemNoPrimary
        expr: pgtandem_cluster_primary_present == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees no primary in {{ $labels.cluster }}, so writes wait and then fail."
      - alert: PgtandemQueueTimeouts
        expr: increase(pgtandem_queue_timeouts_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests on {{ $labels.instance }} failed at queue_timeout ({{ $labels.cause }})."
      - alert: PgtandemNodeUnusable
        expr: pgtandem_node_role{role=~"down|refused"} == 1 unless ignoring (role) pgtandem_node_drained == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.node }} is {{ $labels.role }} for {{ $labels.instance }}. The status page says why."
      - alert: PgtandemMonitorRefused
        expr: pgtandem_node_monitor_refused == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.node }} refuses the monitor of {{ $labels.instance }}. The log says why."
      - alert: PgtandemReplicaServesNoReads
        expr: pgtandem_node_readable == 0 and ignoring (role) pgtandem_node_role{role="replica"} == 1 unless pgtandem_node_drained == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.node }} serves no reads: its lag is unknown or above max_lag."
      - alert: PgtandemSlowQueue
        expr: histogram_quantile(0.99, rate(pgtandem_queue_wait_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 100 on {{ $labels.instance }} waits {{ $value | humanizeDuration }} or more for a server."
      - alert: PgtandemPoolExhausted
        expr: pgtandem_database_pool_saturation_ratio >= 1 and pgtandem_database_longest_wait_seconds > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A pool of {{ $labels.database }} on {{ $labels.instance }} is full. Look for long transactions and pins before raising pool_size."
      - alert: PgtandemLeftPaused
        expr: pgtandem_database_paused == 1 or pgtandem_database_disabled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }} on {{ $labels.instance }} is still paused or disabled."
      - alert: PgtandemNearMaxClients
        expr: pgtandem_clients_connected / pgtandem_clients_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of max_clients."
      - alert: PgtandemNearFileLimit
        expr: pgtandem_process_open_fds / pgtandem_process_max_fds > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its limit on open files."
      - alert: PgtandemPinsRefused
        expr: increase(pgtandem_pins_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Statements on {{ $labels.instance }} failed at max_pinned."
      - alert: PgtandemReloadFailed
        expr: increase(pgtandem_reloads_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a configuration. A restart with the same files would fail."
      - alert: PgtandemHookFailed
        expr: increase(pgtandem_node_event_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "on_node_event failed on {{ $labels.instance }}. The log has its output."
      - alert: PgtandemPanic
        expr: increase(pgtandem_client_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A bug disconnected a client of {{ $labels.instance }}. The log has the stack."
