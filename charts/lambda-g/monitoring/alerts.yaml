# RELEASE stands for the labels of the release's series.
- alert: LambdagHasNoLeader
  expr: absent(lambdag_leader{RELEASE} == 1)
  for: 10m
  severity: critical
  summary: No replica leads. Strict pods wait, and so do the others unless the standby runs.
- alert: LambdagIsNotPlanning
  expr: >-
    min_over_time(scheduler_pending_pods{RELEASE, queue="active"}[5m]) > 0
    and on (instance) sum by (instance) (rate(scheduler_schedule_attempts_total{RELEASE}[5m])) == 0
  for: 5m
  severity: critical
  summary: Pods are ready to be planned, but none is tried.
- alert: LambdagKeepsLosingTheLease
  expr: max(changes(lambdag_standby_leads{RELEASE}[1h])) > 4
  for: 1m
  severity: warning
  summary: The standby has taken over more than twice in an hour.
- alert: LambdagHasNoStandby
  expr: max(lambdag_standby_ready{RELEASE}) == 0
  # After it is ousted, its kubelet may back off for 5 minutes.
  for: 10m
  severity: warning
  summary: No standby is ready, so pods would wait if lambdag went down.
  needsStandby: true
- alert: LambdagStandbyIsOfAnotherRelease
  expr: max(abs(lambdag_standby_releases_behind{RELEASE})) != 0
  for: 1h
  severity: warning
  summary: The standby's image tag does not name the cluster's release, so it may misplace pods in an outage. Run helm upgrade, or set standby.image.tag.
  needsStandby: true
- alert: LambdagReplicaIsNotReady
  expr: lambdag_ready{RELEASE} == 0
  for: 15m
  severity: warning
  summary: A replica could not take over. Its /readyz says why.
- alert: LambdagSchedulingErrors
  expr: sum(rate(scheduler_schedule_attempts_total{RELEASE, result="error"}[10m])) > 0
  for: 20m
  severity: warning
  summary: Attempts keep ending in errors. The pods' conditions give the cause.
- alert: LambdagConfigIsRefused
  expr: min(lambdag_config_last_reload_successful{RELEASE}) == 0
  for: 2m
  severity: warning
  summary: An earlier config is in use, and a replica that restarts will exit. The log says why.
- alert: LambdagWebhookErrors
  expr: sum(rate(lambdag_admissions_total{RELEASE, result="error"}[10m])) > 0
  for: 15m
  severity: warning
  summary: The webhook cannot review new pods, so kube-scheduler gets them.
- alert: LambdagCannotKeepItsCertificate
  expr: max(lambdag_webhook_certificate_failing{RELEASE}) == 1
  for: 10m
  severity: warning
  summary: A replica that restarts will not serve the webhook. The log says why.
- alert: LambdagSkipsDevicePools
  expr: max(lambdag_device_pools_skipped{RELEASE}) > 0
  for: 15m
  severity: warning
  summary: Devices are idle because their pool is incomplete or inconsistent. The log names it.
- alert: LambdagEvictsInVain
  expr: sum(increase(lambdag_preemption_rooms_lost_total{RELEASE}[1h])) > 2
  for: 1m
  severity: warning
  summary: Preemptors keep losing the room that they made. See their PreemptionRoomLost events.
- alert: LambdagAutomaticMovesAreOff
  expr: max(lambdag_automatic_moves_off{RELEASE}) == 1
  for: 5m
  severity: warning
  summary: The config asks for automatic moves, but plans kept failing or rights are missing. The log says which.
- alert: LambdagMovesFail
  expr: sum(increase(lambdag_moves_total{RELEASE, result="failed"}[1h])) > 0
  for: 1m
  severity: warning
  summary: A pod was evicted for a move, and its replacement did not become Ready where planned. See the RebalanceStopped event.
