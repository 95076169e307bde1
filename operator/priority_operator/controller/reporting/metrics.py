"""Prometheus metrics. Every label takes its values from a fixed list, or from policy names."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_PREFIX = "priority_operator_"


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, meaning, labels, registry=self.registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(_PREFIX + name, meaning, labels, registry=self.registry)

        self.evictions = counter(
            "evictions",
            "Pods evicted by the operator, or deleted by the scheduler. Moves are not counted.",
            "by",
        )
        self.moves = counter(
            "moves", "Pods moved, by whether their replacement or their eviction came first.", "order"
        )
        self.undone_moves = counter("undone_moves", "Detached pods whose move was undone.")
        self.detached = gauge(
            "detached_pods", "Pods that are detached from their ReplicaSets for a move. Leader only."
        )
        self.lost_work = counter("lost_work_node_hours", "Work lost with evicted and moved pods.", "by")
        self.in_vain = counter(
            "evictions_in_vain", "Evictions whose room went to no pod of equal or higher priority."
        )
        self.plans = counter("plans", "Recorded plans, by how they ended.", "outcome")
        self.denied = counter("forbidden_requests", "Steps of a plan that failed for want of a permission.")
        self.time_to_bind = Histogram(
            _PREFIX + "time_to_bind_seconds",
            "From a plan to its pod's binding.",
            buckets=(0.05, 0.25, 1, 2.5, 10, 30, 60, 120, 300, 900),
            registry=self.registry,
        )
        self.managed_pending = gauge(
            "managed_pending_pods", "Managed pods that the scheduler has found no node for."
        )
        self.waiting = gauge(
            "waiting_pods", "Pending pods that are the operator's business. Leader only.", "reason"
        )
        self.held_back = gauge(
            "held_back_seconds",
            "The longest wait for room on its way, or for what stock preemption ignores. Leader only.",
            "reason",
        )
        self.in_flight = gauge("plans_in_flight", "Plans whose pod is not yet bound. Leader only.")
        self.budget_used = gauge(
            "budget_used_ratio", "The share of a budget that is spent.", "policy", "scope"
        )
        self.view_fresh = gauge("view_fresh", "1 while every watch is open. Nothing is evicted at 0.")
        self.view_age = gauge(
            "view_age_seconds", "Time since the quietest watch showed life; up to 20 is normal."
        )
        self.leader = gauge("leader", "1 on the replica that holds the Lease.")
        self.flagged = gauge("flagged_classes", "Classes above 1e9 or with a reserved name.")
        self.unreadable = gauge("unreadable_policies", "Policies that cannot be read, and so stop evictions.")
        self.unenforced = gauge(
            "unenforced_policies",
            "PriorityPolicies not in force as written, or deleted and still in force. Leader only.",
        )
        self.missing_parts = gauge(
            "missing_admission_parts",
            "Shipped admission policies and webhooks that are missing or cannot work.",
        )
        self.tasks = gauge("tasks", "Live asyncio tasks. Steady growth is a leak.")
        for by in ("Operator", "Scheduler"):
            self.evictions.labels(by)
            self.lost_work.labels(by)
        for order in ("ReplacementFirst", "EvictionFirst"):
            self.moves.labels(order)
        for outcome in ("Bound", "BoundElsewhere", "Withdrawn", "Failed", "Observed"):
            self.plans.labels(outcome)
