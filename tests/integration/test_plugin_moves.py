"""The plugin in mid-move, with and without an operator."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from priority_operator.model.pods import read_pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.place_holders import holder_manifest
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica
from tests.integration.test_moves_undone import in_mid_move, make_ready
from tests.support.kube import until
from tests.support.moves import HOME, back_with_its_replica_set, detached, place_holders, service
from tests.support.plugin import answer, plugin, prose

RULE = ("--rule", "unfinished-move")


@pytest.fixture
def live(tmp_path):
    return lambda scene: {"KUBECONFIG": scene.kubeconfig, "XDG_STATE_HOME": tmp_path}


def as_tenant(scene):
    kubectl = ("-n", scene.namespace, "create")
    scene.kubectl(*kubectl, "role", "read", "--verb=list", "--resource=pods,events")
    scene.kubectl(*kubectl, "rolebinding", "read", "--role=read", "--group=system:serviceaccounts")
    scene.kubectl(*kubectl, "serviceaccount", "tenant")
    token = scene.kubectl(*kubectl, "token", "tenant").stdout.strip()
    return "-n", scene.namespace, "--kubeconfig", scene.sandbox.write_kubeconfig("tenant", token)


def test_a_move_is_told_while_it_lasts_and_afterwards_also_to_a_tenant(scene, live):
    old, new = in_mid_move(scene)
    here, tenant = ("-n", scene.namespace), as_tenant(scene)
    assert f"being moved to node {scene.small}" in prose("explain", old, *here, **live(scene))
    assert "detached from its ReplicaSet" in prose("explain", old, *tenant)
    plugin("audit", *RULE, **live(scene))
    make_ready(scene, new)
    scene.record("urgent")
    scene.event(old, "Moved")
    assert (
        prose("history", *here, **live(scene)).count("No pod was evicted. 1 pod moved, losing no work.") == 1
    )
    assert prose("history", *tenant).startswith("Events tell of 0 evicted pods and 1 moved pod")
    assert "has taken over" in prose("explain", old, *tenant)


def test_release_waits_until_a_live_operator_has_finished_its_move(scene, live):
    old, new = in_mid_move(scene)
    with ThreadPoolExecutor() as pool:
        release = pool.submit(plugin, "release", "m6", "--yes", **live(scene))
        until(
            lambda: (scene.get("PriorityClass", "m6") or {}).get("preemptionPolicy") == "PreemptLowerPriority"
        )
        scene.let_the_operator_catch_up()
        assert not release.done() and detached(scene) == [old]
        make_ready(scene, new)
    assert not detached(scene) and old not in release.result().stdout
    assert f"will stay Never ({scene.namespace}/urgent)" in " ".join(release.result().stderr.split())
    assert scene.placed("urgent") == scene.big
    assert "pods may be moved to other nodes for m6" in prose("adopt", "m6", "--dry-run", **live(scene))


def test_what_a_killed_operator_left_is_found_by_audit_and_put_right_by_release(private, live):
    scene = private()
    operator = Replica(scene.sandbox)
    operator.start()
    operator.wait_until_leading()
    old, _ = in_mid_move(scene)
    operator.process.kill()
    holder = holder_manifest(Cluster(), read_pod(json.dumps(objects.pod("x")).encode()), against_equals=True)
    scene.create(holder | {"metadata": {"name": "place-of-x", "namespace": HOME}})

    # Its Lease still looks fresh.
    told = prose("release", "m6", "--yes", **live(scene))
    assert f"Gave {scene.namespace}/{old} back to its ReplicaSet." in told
    assert f"Removed the place holder {HOME}/place-of-x." in told
    assert not detached(scene) and not place_holders(scene)
    back_with_its_replica_set(scene, "web", old)

    scene.free_the_lease()
    scene.node(8)
    pods = {name: service(scene, name, cpu=0)[0] for name in ("cured", "orphan")}
    for name in pods.values():
        value = scene.get("Pod", name)["metadata"]["labels"]["pod-template-hash"]
        scene.patch("Pod", name, {"metadata": {"labels": {"pod-template-hash": f"{value}.moving"}}})
        until(lambda name=name: not scene.get("Pod", name)["metadata"].get("ownerReferences"))
    scene.delete("Deployment", "orphan", propagationPolicy="Background")
    until(lambda: not scene.list("ReplicaSet", labelSelector="app=orphan"))
    cured, _ = answer("audit", *RULE, exits=1, **live(scene))["findings"]
    scene.kubectl(*shlex.split(cured["fix"])[1:])
    # Both of its pods are Ready, so the ReplicaSet may keep either.
    until(
        lambda: [bool(each["metadata"].get("ownerReferences")) for each in scene.replicas("cured")] == [True]
    )

    refused = plugin("release", "m6", stdin="n\n", exits=2, **live(scene))
    assert f"{pods['orphan']} is detached" in refused.stdout and detached(scene) == [pods["orphan"]]
    assert "whose ReplicaSet is gone" in prose("release", "m6", "--yes", **live(scene))
    assert not detached(scene)
