# For `promtool test rules`: the rules whose labels must line up fire, and only when they should.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kvstore", instance="a"}', values: "1x20 0x10"}
      - {series: 'kvstore_role{job="kvstore", instance="a", role="primary"}', values: "1x20 stale"}
      - {series: 'kvstore_can_lose{job="kvstore", instance="a"}', values: "1x9 0x10"}
      - {series: 'kvstore_voters{job="kvstore", instance="a"}', values: "3x20"}
      - {series: 'kvstore_can_lose{job="kvstore-lone", instance="b"}', values: "0x20"}
      - {series: 'kvstore_voters{job="kvstore-lone", instance="b"}', values: "1x20"}
      - {series: 'kvstore_rival_founders{job="kvstore", instance="a"}', values: "0x9 1x10"}
      - {series: 'kvstore_lost_histories{instance="a"}', values: "0x9 1x10"}
      - {series: 'kvstore_loop_stall_seconds_count{instance="a"}', values: "0+2400x20"}
      - series: 'kvstore_loop_stall_seconds_bucket{instance="a", le="0.25"}'
        values: "0+2400x9 23999+2399x10"
    alert_rule_test:
      - {eval_time: 9m, alertname: KvstoreNoPrimary}
      - {eval_time: 9m, alertname: KvstoreCannotLoseANode}
      - {eval_time: 9m, alertname: KvstoreLoopStalls}
      - eval_time: 19m
        alertname: KvstoreCannotLoseANode
        exp_alerts:
          - exp_labels: {job: kvstore, severity: critical}
            exp_annotations: {summary: One more failure would stop writes to kvstore.}
      - eval_time: 19m
        alertname: KvstoreLoopStalls
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a keeps pausing for over 250 ms. It may be short of CPU.}
      - {eval_time: 9m, alertname: KvstoreWritesLost}
      - eval_time: 10m
        alertname: KvstoreWritesLost
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a keeps writes that its cluster has lost. See its log.}
      - {eval_time: 9m, alertname: KvstoreCouldBecomeTwoClusters}
      - eval_time: 19m
        alertname: KvstoreCouldBecomeTwoClusters
        exp_alerts:
          - exp_labels: {job: kvstore, severity: warning}
            exp_annotations:
              summary: Lost disks could found a second kvstore. Start its nodes with --cluster.
      - eval_time: 24m
        alertname: KvstoreNoPrimary
        exp_alerts:
          - exp_labels: {job: kvstore, severity: critical}
            exp_annotations:
              summary: kvstore has no primary, so writes and linearizable reads fail.
  - interval: 1m
    input_series:
      - {series: 'kvstore_archive_lag_seconds{job="kvstore", instance="a"}', values: "2x4 62+60x9"}
    alert_rule_test:
      - {eval_time: 4m, alertname: KvstoreArchiveBehind}
      - eval_time: 8m
        alertname: KvstoreArchiveBehind
        exp_alerts:
          - exp_labels: {job: kvstore, severity: warning}
            exp_annotations:
              summary: The archive of kvstore is over a minute behind. `kvstore status` says why.
