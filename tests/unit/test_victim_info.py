import random

import pytest

from priority_operator.planner.draft import Draft
from priority_operator.planner.shields.victim_info import victim_info, victim_infos
from priority_operator.sandbox.objects import (
    eviction_policy,
    namespace,
    node,
    priority_class,
    priority_policy,
)
from tests.support.offline import NOW, cluster_of, pdb, put, running

KEYS, VALUES = ("app", "tier", "ordinal", "app.kubernetes.io/name"), ("x", "y", "priority-operator")
NAMESPACES = ("default", "other", "priority-operator")


def some_labels(rng, most):
    return {key: rng.choice(VALUES) for key in rng.sample(KEYS, rng.randint(0, most))}


def some_selector(rng):
    expressions = [{"key": rng.choice(KEYS), "operator": rng.choice(("Exists", "DoesNotExist"))}]
    return {"matchLabels": some_labels(rng, 2), "matchExpressions": expressions[: rng.randint(0, 1)]}


def some_rule(rng):
    name, budget = rng.choice("abc"), pdb(rng.choice("abc"), {}, 1)
    budget["metadata"]["namespace"] = rng.choice(NAMESPACES)
    tier = {"matchLabels": {"tier": "x"}}
    return rng.choice(
        [
            budget | {"spec": {"selector": rng.choice((some_selector(rng), some_selector(rng), None))}},
            eviction_policy(name, podSelector=some_selector(rng), asVictim={"protected": True}),
            priority_policy(name, namespaceSelector=tier, maxPriority=rng.randint(0, 3)),
            priority_class(f"p{rng.randint(1, 2)}", rng.randint(1, 3)),
            namespace("other") | {"metadata": {"name": "other", "labels": some_labels(rng, 4)}},
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_each_pod_is_rated_as_if_it_were_judged_alone_and_afresh(seed):
    rng = random.Random(seed)
    pods = [
        running(
            f"pod-{index}",
            rng.randint(1, 2),
            1,
            "a",
            owner=rng.choice(("ReplicaSet", "DaemonSet", "")),
            namespace=rng.choice(NAMESPACES),
            labels=some_labels(rng, 4),
        )
        for index in range(100)
    ]
    cluster = cluster_of(node("a"), *pods)
    for _ in range(30):
        put(cluster, some_rule(rng))
        if cluster.pdbs and rng.random() < 0.1:
            cluster.pdbs.drop(rng.choice(sorted(cluster.pdbs)))
        draft = Draft(cluster, NOW)
        shared = victim_infos(draft)
        for pod in (each.template for each in cluster.pods.values()):
            covering = sorted(
                key for key, each in cluster.pdbs.items() if each.covers(pod.namespace, pod.labels)
            )
            assert shared.of(pod) == victim_info(cluster, pod)._replace(pdbs=tuple(covering))


def test_pods_that_differ_in_a_label_which_nothing_selects_are_judged_once(monkeypatch):
    judged = []
    monkeypatch.setattr(
        "priority_operator.planner.shields.victim_info.victim_info",
        lambda *pair: judged.append(1) or victim_info(*pair),
    )
    pods = [running(f"db-{n}", 1, 1, "a", labels={"app": "db", "ordinal": str(n)}) for n in range(50)]
    victim_infos(Draft(cluster_of(node("a"), pdb("db", {"app": "db"}, 1), *pods), NOW))
    assert len(judged) == 1
