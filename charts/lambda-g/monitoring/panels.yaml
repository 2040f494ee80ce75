# The dashboard, three panels to a row. RELEASE stands for the labels of the release's series.
- title: Who holds the Lease
  unit: none
  queries:
    lambdag: max(lambdag_leader{RELEASE})
    standby: max(lambdag_standby_leads{RELEASE})
- title: Replicas ready
  unit: none
  queries:
    ready: sum(lambdag_ready{RELEASE})
    standby: max(lambdag_standby_ready{RELEASE})
- title: Waiting pods
  unit: short
  queries:
    "{{queue}}": sum by (queue) (scheduler_pending_pods{RELEASE})
    being bound: sum(lambdag_bookings{RELEASE})
- title: Attempts
  unit: ops
  queries:
    "{{result}}": sum by (result) (rate(scheduler_schedule_attempts_total{RELEASE}[5m]))
- title: Time until a pod is bound
  unit: s
  queries:
    median: >-
      histogram_quantile(0.5, sum by (le)
      (rate(scheduler_pod_scheduling_sli_duration_seconds_bucket{RELEASE}[5m])))
    p99: >-
      histogram_quantile(0.99, sum by (le)
      (rate(scheduler_pod_scheduling_sli_duration_seconds_bucket{RELEASE}[5m])))
- title: Pods preempted
  unit: ops
  queries:
    victims: sum(rate(scheduler_preemption_victims_sum{RELEASE}[5m]))
- title: Pods moved in the last hour
  unit: short
  queries:
    "{{goal}}: {{result}}": sum by (goal, result) (increase(lambdag_moves_total{RELEASE}[1h])) > 0
    in flight: sum(lambdag_moves_in_flight{RELEASE})
- title: Rebalance plans in the last hour
  unit: short
  queries:
    "{{result}}": sum by (result) (increase(lambdag_rebalance_plans_total{RELEASE}[1h]))
    running: max(lambdag_rebalance_plan_running{RELEASE})
    automatic moves are off: max(lambdag_automatic_moves_off{RELEASE})
- title: New pods at the webhook
  unit: ops
  queries:
    "{{result}}": sum by (result) (rate(lambdag_admissions_total{RELEASE}[5m]))
- title: CPU, in cores
  unit: none
  queries:
    "{{pod}}": rate(process_cpu_seconds_total{RELEASE}[5m])
- title: Memory
  unit: bytes
  queries:
    "{{pod}}": process_resident_memory_bytes{RELEASE}
