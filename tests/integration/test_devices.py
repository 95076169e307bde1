"""Pods that claim devices, with the real scheduler allocating and the real controller deallocating."""

import json

import pytest

from priority_operator.sandbox import devices, objects
from priority_operator.sandbox.install import Replica
from tests.support.devices import (
    SCHEDULER_APPLIES_TAINT_RULES,
    TAINT_GATES,
    TAINT_RULE_API,
    gpu_node,
    gpus,
    needs_devices,
    on,
)
from tests.support.kube import until
from tests.support.noisy_tenant import NoisyTenant
from tests.support.plugin import answer, prose

pytestmark = needs_devices
HELD = "a device is held"


def start(scene, name, class_name, node, cpu=1, **options):
    scene.submit(name, class_name, cpu, **on(node), **options)
    scene.running(name)


def stop(scene, name):
    scene.patch("Pod", name, {"metadata": {"finalizers": None}})


def refusals(scene, app):
    events = scene.list("Event", fieldSelector="reason=FailedScheduling")
    return [
        each for each in events if each["involvedObject"]["name"].startswith(app) and HELD in each["message"]
    ]


def test_the_pod_with_least_work_on_its_devices_goes(scene):
    node = gpu_node(scene)
    start(scene, "three", "p1", node, age=1000, **gpus(scene, 3))
    start(scene, "one", "p1", node, age=2000, **gpus(scene, 1))
    start(scene, "none", "p1", node, age=1)
    scene.submit("urgent", "m6", **gpus(scene, 1))
    (victim,) = scene.record("urgent")["spec"]["victims"]
    assert (victim["name"], victim["lostWork"]) == ("one", pytest.approx(2000 / 3600 / 4, rel=0.05))


def test_where_only_cpu_is_short_a_pod_without_devices_goes(scene):
    node = gpu_node(scene, cpu=4)
    start(scene, "low", "p1", node, cpu=4)
    scene.submit("urgent", "m6", **gpus(scene, 1))
    scene.running("urgent")
    assert scene.evicted() == ["low"]


def held_while_victims_stop(scene, waiting=True):
    node = gpu_node(scene)
    for index in range(4):
        start(scene, f"low-{index}", "p1", node, finalizers=[objects.HOLD], **gpus(scene, 1))
    scene.deploy("waiting", "p1", 1, replicas=4 * waiting, ready=False, **gpus(scene, 1))
    scene.submit("urgent", "m6", **gpus(scene, 4))
    until(lambda: not any(name.startswith("low") for name in scene.survivors()))
    stop(scene, "low-0")
    until(lambda: not waiting or refusals(scene, "waiting"))


def test_freed_devices_are_held_until_the_last_victim_has_stopped(scene):
    held_while_victims_stop(scene)
    for index in (1, 2, 3):
        stop(scene, f"low-{index}")
    scene.running("urgent")
    assert len(scene.evicted()) == 4
    assert scene.survivors() == {"urgent"}


def test_the_hold_ends_with_its_plan(scene):
    held_while_victims_stop(scene)
    scene.delete("Pod", "urgent")
    until(lambda: scene.replicas("waiting"))


def test_a_higher_pod_is_not_held_off(scene):
    held_while_victims_stop(scene, waiting=False)
    scene.submit("higher", "p9", **gpus(scene, 1))
    scene.running("higher")
    assert not refusals(scene, "higher")


def test_an_equal_that_is_refused_a_held_device_gets_room_of_its_own(scene):
    node = gpu_node(scene, 1)
    start(scene, "elsewhere", "p2", node, **gpus(scene, 1))
    held_while_victims_stop(scene, waiting=False)
    until(lambda: len([each for each in scene.list("ResourceClaim") if each["status"]]) == 4)
    scene.submit("equal", "m6", **gpus(scene, 1))
    until(lambda: refusals(scene, "equal"))
    assert scene.placed("equal") == node


def test_an_equal_is_steered_past_a_held_device_to_one_that_is_free(scene):
    held_while_victims_stop(scene, waiting=False)
    until(lambda: len([each for each in scene.list("ResourceClaim") if each["status"]]) == 3)
    other = gpu_node(scene, 1, labels={"second": "best"})
    unwanted = {"matchExpressions": [{"key": "second", "operator": "DoesNotExist"}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": unwanted}]}
    scene.submit("equal", "m6", affinity={"nodeAffinity": preferred}, **gpus(scene, 1))
    assert scene.placed("equal") == other
    assert refusals(scene, "equal")


def test_a_standby_holds_devices_too_and_without_any_replica_the_hold_is_open(private):
    scene = private()
    leader = Replica(scene.sandbox, "operator-leader", listen="127.0.0.1")
    leader.start()
    leader.wait_until_leading()
    standby = Replica(scene.sandbox)
    standby.start()
    until(
        lambda: scene.get("ValidatingWebhookConfiguration", "priority-operator")["webhooks"][1][
            "clientConfig"
        ].get("caBundle")
    )
    held_while_victims_stop(scene)
    scene.sandbox.processes.kill(standby.name)
    until(lambda: scene.replicas("waiting"))


def test_a_shared_claim_loses_all_its_pods_and_their_replacements_do_not_keep_it(scene):
    gpu_node(scene, 1)
    scene.create(devices.claim("shared", devices.claim_spec(devices.asking())))
    scene.deploy(
        "low", "p1", 1, replicas=2, annotations={objects.STOP_SECONDS: "2"}, **devices.sharing("shared")
    )
    scene.submit("urgent", "m6", **gpus(scene, 1))
    scene.running("urgent")
    assert (len(scene.evicted()), len(scene.records())) == (2, 1)
    assert refusals(scene, "low")


def test_a_gang_gets_devices_for_all_its_members_or_for_none(scene):
    nodes = [gpu_node(scene, 2), gpu_node(scene, 2)]
    start(scene, "low", "p1", nodes[0], **gpus(scene, 2))
    start(scene, "guarded", "p1", nodes[1], labels={"app": "guarded"}, **gpus(scene, 2))
    scene.pdb("guarded", {"app": "guarded"}, healthy=1, minAvailable=1)
    group = {
        "labels": {"priorityoperator.dev/group": "g"},
        "annotations": {"priorityoperator.dev/group-size": "4"},
    }
    for index in range(4):
        scene.submit(f"member-{index}", "m6", **group, **gpus(scene, 1))
    scene.refused_for("member-0", "PodDisruptionBudget")
    assert scene.survivors() == {"low", "guarded"}
    scene.delete("PodDisruptionBudget", "guarded")
    for index in range(4):
        scene.running(f"member-{index}")
    assert sorted(scene.evicted()) == ["guarded", "low"]


def test_a_selector_that_fails_affects_its_own_pod_only(scene):
    start(scene, "low", "p1", gpu_node(scene, 1), **gpus(scene, 1))
    scene.submit("odd", "m9", **gpus(scene, 1, "device.attributes['gpu.nvidia.com'].missing == 1"))
    assert "missing" in scene.refused_for("odd", "a device selector cannot be evaluated")
    assert scene.survivors() == {"low"}
    scene.submit("urgent", "m6", **gpus(scene, 1))
    assert [each["name"] for each in scene.record("urgent")["spec"]["victims"]] == ["low"]


def test_costly_claims_are_refused_alone_while_another_namespace_is_served(scene):
    start(scene, "low", "p1", gpu_node(scene, 1), **gpus(scene, 1))
    scene.classes("m5")
    tenant = NoisyTenant(scene.new_namespace(), scale=10)
    scene.create(*tenant.device_nodes(nodes=2)[1:], *tenant.growing_selectors(), *tenant.many_selectors())
    scene.submit("urgent", "m5", **gpus(scene, 1, "device.attributes['gpu.nvidia.com'].uuid != 'new'"))
    assert [each["name"] for each in scene.record("urgent")["spec"]["victims"]] == ["low"]
    scene.refused_for("growing-0", "MiB of memory", tenant.namespace)
    scene.refused_for("selectors-0", "requests take over 32 KiB", tenant.namespace)


def test_an_idle_device_that_a_rule_taints_is_no_room(private):
    scene = private(feature_gates=TAINT_GATES)
    start(scene, "low", "p1", gpu_node(scene, 1), **gpus(scene, 1))
    idle = gpu_node(scene, 1) if SCHEDULER_APPLIES_TAINT_RULES else "no-such-pool"
    # Whatever the API's docs say, a rule with no selector taints every device.
    rule = devices.taint_rule("repair", api=TAINT_RULE_API)
    del rule["spec"]["deviceSelector"]
    scene.sandbox.apply([rule])
    scene.operator = Replica(scene.sandbox)
    scene.operator.start()
    scene.submit("urgent", "m6", **gpus(scene, 1))
    scene.refused_for("urgent", "there are too few devices of the kind")
    assert scene.survivors() == {"low"}

    scene.sandbox.apply([devices.taint_rule("repair", api=TAINT_RULE_API, pool=idle)])
    assert [each["name"] for each in scene.record("urgent")["spec"]["victims"]] == ["low"]


def test_the_plugin_covers_devices_live_and_from_a_snapshot(scene, tmp_path):
    nodes = [gpu_node(scene, 2), gpu_node(scene, 2), scene.node(32)]
    scene.deploy("train", "m6", 1, **on(nodes[0]), **gpus(scene, 1))
    scene.deploy("serve", "m6", 1, replicas=1, **gpus(scene, 2))
    scene.deploy("batch", "p1", 1, replicas=1, **gpus(scene, 1))
    scene.submit("huge", "m6", **gpus(scene, 3))
    scene.unschedulable("huge")
    kinds = "pods,nodes,priorityclasses,namespaces,deployments,resourceslices,deviceclasses,resourceclaims"
    snapshot, more = tmp_path / "snapshot.json", tmp_path / "more.json"
    snapshot.write_text(scene.kubectl("get", f"{kinds},resourceclaimtemplates", "-A", "-o", "json").stdout)
    template = devices.claim_template("new", devices.claim_spec(devices.asking(1)))
    added = objects.pod("new", "m6", **devices.from_template("new"))
    more.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [template, added]}))
    for source in (("--kubeconfig", scene.kubeconfig), ("--snapshot", snapshot)):
        assert "too few devices of the kind" in prose(
            "explain", "huge", "-n", scene.namespace, *source, exits=1
        )
        assert "too few devices" in prose("simulate", "--lose-node", nodes[1], *source, exits=1)
        text = prose("simulate", "-f", more, "-n", scene.namespace, "--pods", *source, exits=1)
        assert "Deployment/batch" in text and "Deployment/serve" not in text
        shares = answer("audit", "--rule", "unmodelled-devices", *source)["capacity"]
        (bands,) = [each["bands"] for each in shares if each["resource"] == "gpu.nvidia.com/devices"]
        assert [(each["priority"], each["share"]) for each in bands] == [(6, 0.75), (1, 0.25)]
