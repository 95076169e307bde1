"""The review must accept what the planner has just planned, or the two would go round in circles."""

import random
from collections import Counter

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft, Unseen
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import why_withdraw
from priority_operator.sandbox.objects import eviction_policy, node
from tests.support.offline import (
    NOW,
    ago,
    cluster_of,
    decision,
    pdb,
    pending,
    put,
    running,
    terminating,
    towards,
    victims,
    with_classes,
)

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

APPS = ("web", "db", "gang")
KEYS = ("zone", "kubernetes.io/hostname")


def some_rules(rng, chance):
    if rng.random() > chance:
        return {}
    app, key = rng.choice(APPS), rng.choice(KEYS)
    spread = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return rng.choice(
        [
            {"affinity": towards("podAffinity", app, key)},
            {"affinity": towards("podAntiAffinity", app, key)},
            {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": app}}}]},
        ]
    )


def some_cluster(rng):
    manifests = []
    for index in range(rng.randint(2, 6)):
        manifests.append(node(f"n{index}", 6, {"zone": str(index % 2)}))
        for place, cpu in enumerate(rng.choice(((1, 2, 3), (1, 1, 1, 2), (3, 3), (2, 2), (6,), (1, 4)))):
            labels = {"app": rng.choice(APPS[:2])} | (
                {GROUP_LABEL: rng.choice("xy")} if rng.random() < 0.3 else {}
            )
            options = {"labels": labels, "terminationGracePeriodSeconds": rng.choice((30, 30, 120, 3600))}
            pod = running(
                f"low-{index}-{place}",
                rng.choice((1, 1, 2, 9)),
                cpu,
                f"n{index}",
                rng.randint(1, 9999),
                **options,
                **some_rules(rng, 0.05),
            )
            manifests.append(terminating(pod, -rng.choice((10, 100, 2000))) if rng.random() < 0.1 else pod)
    if rng.random() < 0.6:
        manifests.append(pdb("db", {"app": "db"}, rng.randint(0, 2)))
        manifests += [eviction_policy("past", asPreemptor={"overridePDBsAfter": "1s"})] * rng.randint(0, 1)
    if rng.random() < 0.2:
        manifests.append(eviction_policy("cap", budget={"maxEvictions": rng.randint(1, 4)}))
    rules, members = some_rules(rng, 0.5), rng.choice((1, 2, 3, 5))
    elastic = {GROUP_MIN: str(rng.randint(1, 3))} if rng.random() < 0.25 else {}
    for index in range(members):
        labels = {"app": "gang"} | ({GROUP_LABEL: "urgent"} if members > 1 else {})
        pod = pending(
            f"urgent-{index}",
            rng.choice((6, 6, 6, 7)),
            rng.choice((1, 2, 2, 4)),
            labels=labels,
            annotations=elastic,
            **rules if rng.random() < 0.9 else {},
        )
        pod["metadata"]["creationTimestamp"] = ago(60)
        if index == 2 and rng.random() < 0.3:  # a member that the operator does not act for
            pod["spec"] |= {"priorityClassName": "", "priority": rng.choice((0, 9))}
        manifests.append(pod)
    cluster = cluster_of(*manifests)
    cluster.may_delete_pods = True
    return cluster


def test_a_fresh_plan_passes_its_review():
    kinds, flaws = Counter(), {}
    for seed in range(1200):
        cluster = some_cluster(random.Random(seed))
        draft = Draft(cluster, NOW, unseen=Unseen(pdb_blocked_since=lambda pod: 1))
        plan = decide_for(draft, cluster.pods["default/urgent-0"])
        if isinstance(plan, Plan):
            kinds.update(gang=len(plan.assignments) > 1, slow=plan.max_wait > 60)
            kinds.update(past_pdb=any(each.broke_pdb for each in plan.victims))
            if reason := why_withdraw(Draft(cluster, NOW, [plan]), plan):
                flaws[seed] = reason.name
    assert flaws == {}
    assert min(kinds.values()) > 20


def test_a_plan_made_after_lower_ones_stands_when_they_are_withdrawn():
    """They will be, if it takes their room."""
    flaws, followers = {}, 0
    for seed in range(400):
        rng = random.Random(seed)
        pods = [pending(f"at-{each}", each, rng.choice((1, 2, 4))) for each in (3, 4, 5)]
        cluster = put(some_cluster(rng), *with_classes(pods))
        draft = Draft(cluster, NOW)
        for pod in pods:
            plan = decide_for(draft, cluster.pods[f"default/{pod['metadata']['name']}"])
            if isinstance(plan, Plan):
                followers += any(each.victims for each in draft.plans[:-1])
                if reason := why_withdraw(Draft(cluster, NOW, [plan]), plan):
                    flaws[seed] = reason.name
    assert flaws == {}
    assert followers > 50


def test_a_victim_that_a_lower_plan_has_evicted_meanwhile_is_not_evicted_again():
    cluster = cluster_of(node("a"), running("low", 1, 4, "a"), pending("first", 5, 2))
    first = decision(cluster, "first")
    put(cluster, *with_classes([pending("then", 6, 2)]))
    then = decision(cluster, "then", Draft(cluster, NOW, [first]))
    assert victims(first) == victims(then) == ["low"]
    lagging = Draft(cluster, NOW, [then], unseen=Unseen(evicted={"default/low"}))
    assert why_withdraw(lagging, then, {"default/low"}) is Reason.RoomAppeared
