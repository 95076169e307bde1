# Prometheus rules. docs/operations.md has a runbook for each.
groups:
  - name: priority-operator
    rules:
      - alert: PriorityOperatorDown
        expr: absent(priority_operator_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is running. Pods of managed classes wait instead of preempting.
      - alert: PriorityOperatorNoLeader
        expr: max(priority_operator_leader) == 0 and max(priority_operator_managed_pending_pods) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Managed pods are waiting, and no replica holds the Lease.
      - alert: PriorityOperatorStaleView
        expr: priority_operator_view_fresh == 0 or priority_operator_view_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot follow the cluster, and evicts nothing until it can.
      - alert: PriorityOperatorPodHeldBack
        expr: max by (reason) (priority_operator_held_back_seconds) > 600
        labels: {severity: critical}
        annotations:
          summary: A managed pod has waited 10 minutes for room that is on its way, or for something that stock preemption would have ignored.
      - alert: PriorityOperatorTriesExhausted
        expr: max(priority_operator_waiting_pods{reason="TriesExhausted"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Evictions for a workload led to no binding several times, and are paused.
      - alert: PriorityOperatorLacksPermission
        expr: sum(increase(priority_operator_forbidden_requests_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The API server refused a step of a plan for want of a permission.
      - alert: PriorityOperatorInvalidObjects
        expr: max(priority_operator_unreadable_policies) > 0 or max(priority_operator_flagged_classes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A policy cannot be read or a class is flagged, which stops some evictions.
      - alert: PriorityOperatorNotEnforcing
        expr: max(priority_operator_unenforced_policies) > 0 or max(priority_operator_missing_admission_parts) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A PriorityPolicy is not in force as written, or a shipped admission object is missing.
