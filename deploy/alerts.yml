# Example rules for Prometheus. They take each cluster to be one job, whose name begins with
# "kvstore". docs/guides/monitoring.md says what to do for each alert.
groups:
  - name: kvstore
    rules:
      - alert: KvstoreNodeDown
        expr: up{job=~"kvstore.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: KvstoreNoPrimary
        expr: max by (job) (kvstore_role{role="primary"}) == 0 or max by (job) (up{job=~"kvstore.*"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no primary, so writes and linearizable reads fail."

      - alert: KvstoreWritesLost
        expr: kvstore_lost_histories > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps writes that its cluster has lost. See its log."

      - alert: KvstoreDeadLetters
        expr: max by (job) (kvstore_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has jobs that failed every attempt. See `kvstore queue list`."

      - alert: KvstoreCannotLoseANode
        expr: max by (job) (kvstore_can_lose) == 0 and max by (job) (kvstore_voters) > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "One more failure would stop writes to {{ $labels.job }}."

      - alert: KvstoreCouldBecomeTwoClusters
        expr: max by (job) (kvstore_rival_founders) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Lost disks could found a second {{ $labels.job }}. Start its nodes with --cluster."

      - alert: KvstoreMemberUnreachable
        expr: min by (job, member) (kvstore_member_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.member }} is out of touch with at least one other."

      - alert: KvstoreFrequentElections
        expr: min by (job) (increase(kvstore_elections_total[15m])) > 8
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps electing. Look at loop stalls, syncs and the network."

      - alert: KvstoreMemberLags
        expr: max by (job, member) (kvstore_member_lag_entries) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.member }} is {{ $value }} log entries behind."

      - alert: KvstoreRequestsFail
        expr: >
          sum by (job, instance) (rate(kvstore_requests_total{status=~"429|5..", route!="/health"}[5m]))
          / sum by (job, instance) (rate(kvstore_requests_total{route!="/health"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."

      - alert: KvstoreRequestsSlow
        expr: >
          histogram_quantile(0.99, sum by (job, instance, le)
          (rate(kvstore_request_seconds_bucket{route=~"/v1/(kv/.+|txn|batch)"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, 1% of reads and writes take over 250 ms."

      - alert: KvstoreSyncsSlow
        expr: histogram_quantile(0.99, rate(kvstore_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, 1% of syncs take over 100 ms."

      - alert: KvstoreDiskStalled
        expr: kvstore_disk_stalled == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} has stopped finishing writes."

      - alert: KvstoreLoopStalls
        expr: >
          increase(kvstore_loop_stall_seconds_count[10m])
          - ignoring (le) increase(kvstore_loop_stall_seconds_bucket{le="0.25"}[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps pausing for over 250 ms. It may be short of CPU."

      - alert: KvstoreDiskFilling
        expr: >
          kvstore_disk_free_bytes / kvstore_disk_size_bytes < 0.25
          and predict_linear(kvstore_disk_free_bytes[6h], 86400) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within a day."

      - alert: KvstoreDiskFull
        expr: kvstore_disk_has_room == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full."

      - alert: KvstoreClockOff
        expr: abs(kvstore_clock_offset_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value }} s from the cluster's."

      - alert: KvstoreTransactionsAbort
        expr: >
          sum by (job, mode) (rate(kvstore_transaction_aborts_total{cause=~"conflict|deadlock|timeout"}[5m]))
          > 1 + sum by (job, mode) (rate(kvstore_transaction_commits_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.mode }} transactions abort. Lock hot keys at begin, with 2pl."

      - alert: KvstoreConnectionsNearLimit
        expr: kvstore_connections / kvstore_connections_max > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections."

      - alert: KvstoreBackupOld
        expr: time() - max by (job) (kvstore_last_backup_timestamp_seconds) > 3 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has no scheduled backup from the last three hours."

      - alert: KvstoreArchiveBehind
        expr: max by (job) (kvstore_archive_lag_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.job }} is over a minute behind. `kvstore status` says why."

      - alert: KvstoreArchiveFailing
        expr: max by (job) (kvstore_archive_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.job }} keeps failing. `kvstore status` says why."

      - alert: KvstoreArchiveGap
        expr: sum by (job) (increase(kvstore_archive_gaps_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.job }} has a new gap. `kvstore verify` shows what can be restored."

      - alert: KvstoreCertificateExpires
        expr: kvstore_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."
