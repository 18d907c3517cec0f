# Alert rules for servers that Prometheus scrapes as the job "ringkeeper".
groups:
  - name: ringkeeper
    rules:
      - alert: RingkeeperDown
        expr: up{job="ringkeeper"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it, or read its log for the cause."
      - alert: RingkeeperCannotCommit
        expr: ringkeeper_ready{job="ringkeeper"} == 0 unless ringkeeper_awaits_roll{job="ringkeeper"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot commit writes. Its /ready says why."
      - alert: RingkeeperMembershipDisagrees
        expr: ringkeeper_membership_disagreement{job="ringkeeper"} == 1 or ringkeeper_awaits_roll{job="ringkeeper"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The server.N lines of {{ $labels.instance }} are not the members that vote. Its /ready says what is awaited."
      - alert: RingkeeperMemberMissing
        expr: synced_followers{job="ringkeeper"} < quorum_size{job="ringkeeper"} - 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A voter does not keep up with {{ $labels.instance }}, so fewer failures can be borne."
      - alert: RingkeeperFrequentElections
        expr: increase(ringkeeper_election_duration_seconds_count{job="ringkeeper"}[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps seeing elections. Check the network, or raise electionTimeoutMs."
      - alert: RingkeeperSlowFlushes
        expr: histogram_quantile(0.99, rate(ringkeeper_flush_duration_seconds_bucket{job="ringkeeper"}[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Flushes on {{ $labels.instance }} take over 100 ms. Give dataLogDir a faster disk."
      - alert: RingkeeperSlowRequests
        expr: histogram_quantile(0.99, rate(ringkeeper_request_duration_seconds_bucket{job="ringkeeper"}[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} requests on {{ $labels.instance }} take over 250 ms."
      - alert: RingkeeperDiskFilling
        expr: ringkeeper_disk_free_bytes{job="ringkeeper"} < 2e9
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} has under 2 GB left. A full disk stops the server."
      - alert: RingkeeperMemoryFilling
        expr: ringkeeper_tree_memory_bytes{job="ringkeeper"} > 0.8 * ringkeeper_tree_memory_allowance_bytes{job="ringkeeper"}
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse new nodes. Delete some, or raise its memory limit."
      - alert: RingkeeperDescriptorsRunningOut
        expr: process_open_fds{job="ringkeeper"} > 0.8 * process_max_fds{job="ringkeeper"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections. Raise its descriptor limit."
      - alert: RingkeeperQuotaRefusals
        expr: increase(ringkeeper_quota_excesses_total{job="ringkeeper", limit="hard"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses writes for a hard quota. Its log names the path."
      - alert: RingkeeperLockHeldLong
        # Every member reports every lock. Set the limit above your longest job.
        expr: max by (job) (ringkeeper_lock_longest_hold_seconds{job="ringkeeper"}) > 3600
        labels: { severity: warning }
        annotations:
          summary: "A lock has been held for over an hour, and others wait. rkcli locks --top names it."
