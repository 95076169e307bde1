"""Odd objects, in the form that a real API server would store, against the view and the planner."""

import gc
import json
import tracemalloc

from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Refusal
from priority_operator.sandbox import devices
from priority_operator.sandbox.objects import node
from tests.support import storage
from tests.support.devices import HAS_DEVICES
from tests.support.odd_objects import odd_objects
from tests.support.offline import NOW, cluster_of, decision, pending, put, running, victims

SEED = 1
LARGEST_KEPT = 150_000  # bytes for one object: 2,500 of them stay under half of the operator's memory


def stored_forms(scene, seed):
    """A dry run validates and fills in defaults like a real one, and disturbs no other test."""
    for manifest in odd_objects(seed):
        if HAS_DEVICES or not manifest["kind"].startswith("Resource"):
            stored = scene.create(manifest, dryRun="All")
            stored["metadata"]["namespace"] = "odd"
            yield stored


def as_victim(pod):
    spec = pod["spec"] | {"nodeName": "theirs", "priority": 1, "priorityClassName": "p1"}
    return pod | {"spec": spec, "status": running("", 1, 1, "")["status"]}


def as_preemptor(pod):
    spec = pod["spec"] | {"priority": 9, "priorityClassName": "m9", "preemptionPolicy": "Never"}
    return pod | {"spec": spec, "status": pending("", 9, 1)["status"]}


def two_pools():
    ours, theirs = ({"nodeSelector": {"kubernetes.io/hostname": name}} for name in ("ours", "theirs"))
    return cluster_of(
        node("ours", taints=[{"key": "ours", "effect": "NoSchedule"}]),
        node("theirs"),
        running("low", 1, 4, "ours"),
        pending("urgent", 6, 4, tolerations=[{"key": "ours", "operator": "Exists"}], **ours),
        pending("rival", 9, 4, **theirs),
    )


def pod_that_uses(stored):
    name = stored["metadata"]["name"]
    options = {
        "Job": {"owner": f"Job/{name}"},
        "PersistentVolumeClaim": {"volumes": storage.mounts(name)},
        "ResourceClaim": devices.sharing(name),
        "ResourceClaimTemplate": devices.from_template(name),
        "PodDisruptionBudget": {"labels": {"app": name}},
    }
    return running(name, 1, 1, "", namespace="odd", **options[stored["kind"]])


def try_out(cluster, stored):
    name, kind = stored["metadata"]["name"], stored["kind"]
    pod = stored if kind == "Pod" else pod_that_uses(stored)
    put(cluster, stored, as_victim(pod))
    answer = decision(cluster, "rival")
    assert (kind == "PodDisruptionBudget" and isinstance(answer, Refusal)) or victims(answer) == [name], name
    assert victims(decision(cluster)) == ["low"], name

    preemptor = put(cluster, as_preemptor(pod)).pods[f"odd/{name}"]
    assert "cannot be read" not in str(preemptor.waiting.unmodelled), name
    decide_for(Draft(cluster, NOW), preemptor)  # any answer will do, but no error
    assert victims(decision(cluster)) == ["low"], name
    for store in (cluster.pods, cluster.stores[kind]):
        store.drop(preemptor.key)


def memory_in_use():
    gc.collect(0)
    return tracemalloc.get_traced_memory()[0]


def test_odd_objects_can_be_read_fail_no_plan_and_leave_nothing_behind(scene):
    cluster, everything = two_pools(), list(stored_forms(scene, SEED))
    for stored in everything:
        try_out(cluster, stored)

    texts = [(each, json.dumps(each)) for each in everything]
    texts += [(each, json.dumps(as_victim(each))) for each in everything if each["kind"] == "Pod"]
    kept, left = {}, {}
    tracemalloc.start()
    try:
        for stored, text in texts:
            # With new names throughout, since the caches know the old ones by now.
            name, store = stored["metadata"]["name"], cluster.stores[stored["kind"]]
            renamed, before = text.replace(name, f"{name}x").encode(), memory_in_use()
            store.put(store.read(renamed))
            kept[name] = max(kept.get(name, 0), memory_in_use() - before)
            store.drop(f"odd/{name}x")
            left[name] = max(left.get(name, 0), memory_in_use() - before)
    finally:
        tracemalloc.stop()
    assert {name: size for name, size in kept.items() if size > LARGEST_KEPT} == {}
    # What is left sits in caches of a fixed size, which take only small entries.
    assert {name: size for name, size in left.items() if size > LARGEST_KEPT // 2} == {}
