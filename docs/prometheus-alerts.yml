# Example rules for Prometheus. operations.md has the remedy for each.
# Every member reports every listener and source, so the rules take the maximum over members.
groups:
  - name: aftercommit
    rules:
      - alert: AftercommitDown
        expr: up{job="aftercommit"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: AftercommitNoQuorum
        expr: aftercommit_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no quorum"}
      - alert: AftercommitListenerBlocked
        expr: max by (listener) (aftercommit_listener_state{state="blocked"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Listener {{ $labels.listener }} is blocked; SYS.QUEUES has the cause"}
      - alert: AftercommitListenerBehind
        expr: max by (listener) (aftercommit_listener_oldest_event_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Listener {{ $labels.listener }} is {{ $value | humanizeDuration }} behind"}
      - alert: AftercommitEventsParked
        expr: max by (listener) (aftercommit_listener_parked_events) > 0
        labels: {severity: warning}
        annotations: {summary: "Listener {{ $labels.listener }} has events in SYS.FAILED_EVENTS"}
      - alert: AftercommitEventsLost
        expr: max by (listener) (increase(aftercommit_listener_lost_events_total[15m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Listener {{ $labels.listener }} has abandoned events"}
      - alert: AftercommitSourceStuck
        expr: max by (source) (aftercommit_source_state{state=~"blocked|retrying"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Source {{ $labels.source }} captures nothing; SYS.SOURCES has the cause"}
      - alert: AftercommitWalRetained
        expr: max by (source) (aftercommit_source_retained_wal_bytes) > 10e9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Source {{ $labels.source }} keeps {{ $value | humanize1024 }}B of WAL"}
      - alert: AftercommitTablesRefused
        expr: max by (source) (aftercommit_source_refused_tables) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Source {{ $labels.source }} leaves tables out; SYS.SOURCE_TABLES has the cause"}
      - alert: AftercommitDiskStoreFilling
        expr: aftercommit_disk_store_usage_ratio >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Disk store {{ $labels.store }} on {{ $labels.instance }} is nearly full"}
