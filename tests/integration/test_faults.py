"""The promises on a bad day. Each scene offers a second set of victims that must stay untouched."""

import json
import os
import signal
import sys
import time
from math import inf

import pytest

from priority_operator.client.replies import FIRST_PAGE
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import DEPLOY, Replica
from tests.support.kube import Kube, until
from tests.support.proxy import Fault, FaultyApi, spare_address

HOLD = [objects.HOLD]
OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", 12))  # longer than a Lease is trusted
EVICTION, RECORD, NOMINATION = ("POST", "/eviction"), ("POST", "/preemptions"), ("PATCH", "/pods/", "/status")


def two_choices(scene, **options):
    """The PDB makes the two evictions come one after the other."""
    first = scene.node(cpu=4)
    for name in ("a", "b"):
        scene.run(name, "p1", 2, first, labels={"app": "cheap"}, **options)
    scene.run("dear", "p2", 4, scene.node(cpu=4))
    scene.pdb("cheap", {"app": "cheap"}, healthy=2, minAvailable=0)
    return first


def ends_well(scene):
    scene.running("urgent", timeout=90)
    assert scene.survivors() == {"urgent", "dear"}
    assert sorted(scene.evicted()) == ["a", "b"]


def evictions(api):
    return [
        line
        for line in api.requests
        if "/eviction" in line and "dryRun" not in line and "policies" not in line
    ]


def restart(scene):
    scene.operator.process.wait(30)
    scene.free_the_lease()
    scene.operator.start()


@pytest.mark.parametrize(
    ("step", "moment"),
    [
        (NOMINATION, "after"),
        (RECORD, "before"),
        (RECORD, "after"),
        (("POST", "/pods/a/eviction"), "after"),
        (("POST", "/pods/b/eviction"), "after"),
        (("PATCH", "/preemptions/", "/status"), "before"),
    ],
    ids=["nominated", "recording", "recorded", "one evicted", "both evicted", "closing"],
)
def test_a_plan_survives_kill_9_at_each_step(shaky, step, moment):
    two_choices(shaky)
    shaky.api.inject(*step, lose_request=moment == "before", **{moment: shaky.operator.process.kill})
    shaky.submit("urgent", "m6", 4)
    shaky.operator.process.wait(30)
    made_before_the_crash = len(evictions(shaky.api))
    restart(shaky)
    ends_well(shaky)
    assert len(shaky.records()) == 1
    shaky.event("a", "Preempted")
    assert shaky.metric('evictions_total{by="Operator"}') == len(evictions(shaky.api)) - made_before_the_crash


def test_a_nomination_left_by_a_crash_does_not_hold_room_for_ever(shaky):
    two_choices(shaky)
    shaky.api.inject(*NOMINATION, after=shaky.operator.process.kill)
    shaky.submit("urgent", "m6", 4)
    until(lambda: shaky.nomination("urgent"))
    shaky.create(objects.eviction_policy("keep", asVictim={"protected": True}))
    restart(shaky)
    until(lambda: not shaky.nomination("urgent"))
    assert shaky.survivors() == {"a", "b", "dear"}


def test_budgets_survive_a_restart(shaky):
    two_choices(shaky)
    shaky.policy(objects.eviction_policy("two", clusterBudget={"maxEvictions": 2, "per": "1h"}))
    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent")
    shaky.operator.process.kill()
    restart(shaky)
    shaky.submit("second", "m6", 4)
    shaky.refused_for("second", "budget is used up")


def test_the_standby_evicts_nothing_until_a_clean_stop_hands_it_the_lease(shaky):
    with FaultyApi(shaky.sandbox) as its_api:
        standby = Replica(shaky.sandbox, f"{shaky.operator.name}-standby", spare_address(), its_api.url)
        standby.start()
        two_choices(shaky)
        shaky.submit("urgent", "m6", 4)
        ends_well(shaky)
        assert not evictions(its_api)
        leader = shaky.get("Lease", "priority-operator", "priority-operator")["spec"]["holderIdentity"]
        assert shaky.operator.stop() == 0
        assert (
            shaky.get("Lease", "priority-operator", "priority-operator")["spec"].get("holderIdentity")
            != leader
        )
        shaky.submit("second", "m6", 4)
        shaky.running("second")


def test_a_leader_frozen_past_its_lease_evicts_nothing_when_it_wakes(shaky):
    two_choices(shaky)
    with FaultyApi(shaky.sandbox) as its_api:
        # The standby cannot evict yet, so that the plan still stands when the old leader wakes.
        blocked = its_api.inject(*EVICTION, status=500, times=inf)
        standby = Replica(shaky.sandbox, f"{shaky.operator.name}-standby", spare_address(), its_api.url)
        standby.start()
        shaky.api.inject(*RECORD, after=lambda: shaky.operator.process.send_signal(signal.SIGSTOP))
        shaky.submit("urgent", "m6", 4)
        standby.wait_until_leading()
        shaky.operator.process.send_signal(signal.SIGCONT)
        until(lambda: "Lost the Lease" in shaky.operator.log)
        blocked.times = 0
        shaky.running("urgent")
        assert not evictions(shaky.api)
        assert shaky.survivors() == {"urgent", "dear"}


@pytest.mark.parametrize(
    "fault",
    [
        {"lose_reply": True},
        {"lose_request": True},
        {"status": 503},
        {"status": 429, "headers": {"Retry-After": "1"}},
    ],
    ids=["lost reply", "lost request", "503", "429"],
)
def test_a_failure_of_every_kind_of_write_costs_no_extra_victim(shaky, fault):
    two_choices(shaky)
    steps = (NOMINATION, RECORD, ("POST", "/a/eviction"), ("POST", "/b/eviction"), ("PATCH", "/preemptions/"))
    faults = [shaky.api.inject(*step, **fault) for step in steps]
    shaky.submit("urgent", "m6", 4)
    ends_well(shaky)
    assert all(each.hits for each in faults)


@pytest.mark.parametrize(
    ("step", "status"),
    [(("POST", "/a/eviction"), 409), (("PATCH", "/preemptions/"), 403)],
    ids=["a conflict is not the victim's departure", "an outcome is written later"],
)
def test_a_write_that_the_server_rejected_is_made_again(shaky, step, status):
    two_choices(shaky)
    rejected = shaky.api.inject(*step, status=status)
    shaky.submit("urgent", "m6", 4)
    ends_well(shaky)
    assert rejected.hits


def test_nothing_is_evicted_without_its_record_and_the_pod_is_told(shaky):
    two_choices(shaky)
    broken = shaky.api.inject(*RECORD, status=500, times=inf)
    shaky.submit("urgent", "m6", 4)
    assert "record could not be stored" in shaky.event("urgent", "NotRecorded")
    until(lambda: broken.hits >= 4)
    assert not evictions(shaky.api)
    broken.times = 0
    ends_well(shaky)


def test_a_silently_stalled_pod_watch_causes_no_eviction_and_heals(shaky):
    first = two_choices(shaky)
    shaky.policy(objects.eviction_policy("keep", asVictim={"protected": True}))
    shaky.submit("urgent", "m6", 4)
    shaky.refused_for("urgent", "protected")
    shaky.api.stalled = ("/pods",)
    shaky.run("unseen", "p9", 1, first)  # evicting a and b would now be in vain
    shaky.delete("EvictionPolicy", "keep")
    until(lambda: shaky.nomination("urgent") == first)
    shaky.api.stalled = ()  # for new watches; the stalled one stays open and silent
    shaky.running("urgent", timeout=90)
    assert shaky.evicted() == ["dear"]
    assert "The view is stale" in shaky.operator.log


def test_no_room_is_made_for_a_nomination_whose_end_a_stalled_watch_hides(shaky):
    node = shaky.node()
    for name in "ab":
        shaky.run(name, "p1", 2, node)
    shaky.submit("other", "n6", 2)
    shaky.unschedulable("other")
    nomination = json.dumps({"status": {"nominatedNodeName": node}})
    shaky.kubectl("patch", "pod", "other", "-n", shaky.namespace, "--subresource=status", "-p", nomination)
    shaky.let_the_operator_catch_up()
    # The pause outlasts the proof that the nomination gave of the watch.
    throttled = shaky.api.inject(*RECORD, status=429, headers={"Retry-After": "5"})
    shaky.submit("urgent", "m6", 2)
    until(lambda: throttled.hits)
    shaky.api.stalled = ("/pods",)
    shaky.delete("Pod", "other")
    until(lambda: evictions(shaky.api) or any("/pods/other" in line for line in shaky.api.requests))
    shaky.api.stalled = ()
    shaky.api.cut_watches()
    shaky.running("urgent")
    assert len(shaky.evicted()) == 1


def test_a_protection_that_a_stalled_watch_hides_still_holds(shaky):
    two_choices(shaky)
    shaky.api.stalled = ("/evictionpolicies",)
    shaky.create(objects.eviction_policy("keep", asVictim={"protected": True}))
    shaky.submit("urgent", "m6", 4)
    until(lambda: sum("/evictionpolicies?limit" in line for line in shaky.api.requests) >= 4)
    shaky.api.stalled = ()
    shaky.api.cut_watches()
    shaky.refused_for("urgent", "protected")
    assert not evictions(shaky.api)


def test_deletions_in_a_410_gap_are_noticed_despite_an_expired_continue_token(shaky):
    first = two_choices(shaky)
    shaky.run("ghost", "p9", 4, first)
    shaky.sandbox.store(bystander(shaky.namespace, index) for index in range(FIRST_PAGE))
    shaky.let_the_operator_catch_up()
    shaky.api.down = True
    shaky.api.cut_watches()
    until(lambda: shaky.metric("view_fresh") == 0)
    shaky.delete("Pod", "ghost", gracePeriodSeconds=0)
    shaky.api.inject("/v1/pods?", "watch=true", "Succeeded", status=410)
    expired = shaky.api.inject("/v1/pods?", "Succeeded", "continue=ey", status=410)
    shaky.api.down = False
    shaky.submit("urgent", "m6", 4)
    assert shaky.placed("urgent") == first
    assert (expired.hits, sorted(shaky.evicted())) == (1, ["a", "b"])


def bystander(namespace, suffix):
    pod = objects.pod(f"bystander-{suffix}", on="elsewhere", namespace=namespace) | {
        "status": {"phase": "Running"}
    }
    pod["metadata"]["uid"] = f"{namespace}-{suffix}"
    return f"pods/{namespace}/bystander-{suffix}", json.dumps(pod).encode()


def test_it_says_that_it_is_stale_during_an_outage_and_recovers_from_restarts(private):
    scene = private()
    sandbox, scene.operator = scene.sandbox, Replica(scene.sandbox)
    scene.operator.start()
    two_choices(scene)
    scene.classes("m6")
    for name in ("apiserver", "etcd"):
        sandbox.processes.kill(name)
    back_at = time.monotonic() + OUTAGE_SECONDS
    until(lambda: scene.metric("view_fresh") == 0 and not scene.operator.fetch("/readyz"))
    until(lambda: "Lost the Lease" in scene.operator.log and time.monotonic() > back_at, OUTAGE_SECONDS + 30)
    assert scene.operator.fetch("/healthz")
    sandbox.start_etcd()
    sandbox.start_api_server()
    until(lambda: scene.operator.fetch("/readyz"))
    scene.submit("urgent", "m6", 4)
    ends_well(scene)
    until(lambda: scene.admits(objects.priority_class("default", 0, globalDefault=True)))
    assert len(scene.operator.log.splitlines()) < 100


def test_kopf_leaves_no_task_behind_when_it_has_to_be_restarted(shaky):
    kopfs_watch = ("/v1/pods?", "watch=true", "Pending")
    shaky.node()
    until(lambda: any(map(Fault(kopfs_watch).matches, shaky.api.requests)))
    shaky.let_the_operator_catch_up()
    tasks = shaky.metric("tasks")
    shaky.api.inject(*kopfs_watch, status=410, times=3)
    resumed = shaky.api.inject(*kopfs_watch)
    shaky.api.cut_watches()
    until(lambda: resumed.hits, 90)
    assert shaky.operator.log.count("Restarting Kopf") == 3
    until(lambda: shaky.metric("tasks") <= tasks)


def test_a_revoked_permission_is_reported_as_that(shaky):
    two_choices(shaky)
    rules = [
        each
        for each in shaky.get("ClusterRole", "priority-operator")["rules"]
        if "pods/eviction" not in each["resources"]
    ]
    shaky.patch("ClusterRole", "priority-operator", {"rules": rules})
    shaky.submit("urgent", "m6", 4)
    assert "lacks a permission" in shaky.event("urgent", "PermissionDenied")
    assert "pods/eviction" in shaky.operator.log
    assert shaky.metric("forbidden_requests_total")
    shaky.kubectl("apply", "-f", DEPLOY / "rbac.yaml")
    ends_well(shaky)
    assert not shaky.events("urgent", "NotPreempting")


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
def test_it_follows_a_rotated_token(shaky, source, tmp_path):
    def rotate(secret):
        """A token that is bound to a Secret dies with it."""
        manifest = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret, "namespace": "priority-operator"},
        }
        shaky.create(manifest)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={secret}")
        token.write_text(
            shaky.kubectl("create", "token", "priority-operator", "-n", "priority-operator", *bound).stdout
        )

    token, config = tmp_path / "token", json.loads(shaky.operator.kubeconfig.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    reply = json.dumps(
        {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "status": {"token": "%s"}}
    )
    plugin["args"] = ["-c", f"print({reply!r} % open({str(token)!r}).read().strip())"]
    config["users"][0]["user"] = {source: plugin if source == "exec" else str(token)}
    shaky.operator.stop()
    shaky.operator.kubeconfig.write_text(json.dumps(config))
    rotate(f"{shaky.namespace}-old")
    shaky.operator.start()
    old = Kube(shaky.sandbox.write_kubeconfig(shaky.namespace, token.read_text().strip()))
    rotate(f"{shaky.namespace}-new")
    shaky.delete("Secret", f"{shaky.namespace}-old", "priority-operator")
    until(lambda: old.client.get(url="nodes").status_code == 401)
    shaky.api.cut_watches()
    two_choices(shaky)
    shaky.submit("urgent", "m6", 4)
    ends_well(shaky)


def test_a_victim_recreated_under_the_same_name_is_not_evicted(shaky):
    first, other = shaky.node(cpu=4), shaky.node(cpu=1)
    shaky.run("db-0", "p1", 4, first)

    def recreate():
        shaky.delete("Pod", "db-0", gracePeriodSeconds=0)
        shaky.run("db-0", "p1", 1, other)

    shaky.api.inject(*EVICTION, before=recreate)
    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent")
    assert shaky.evicted() == []
    assert shaky.survivors() == {"urgent", "db-0"}


def test_a_node_deleted_in_mid_plan_leads_to_a_new_plan(shaky):
    first = two_choices(shaky)

    def lose_the_node():
        shaky.delete("Node", first)
        until(lambda: shaky.survivors() == {"dear"})

    shaky.api.inject(*RECORD, after=lose_the_node)
    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent")
    assert shaky.evicted() == ["dear"]


def test_a_plan_is_withdrawn_when_its_pod_is_deleted_or_finds_room(shaky):
    two_choices(shaky)
    shaky.api.inject(
        *RECORD, after=lambda: shaky.delete("Pod", "deleted") and shaky.let_the_operator_catch_up()
    )
    shaky.submit("deleted", "m6", 4)
    shaky.record("deleted", "Withdrawn")
    shaky.api.inject(*RECORD, after=lambda: shaky.node(cpu=4) and shaky.running("lucky"))
    shaky.submit("lucky", "m6", 4)
    shaky.record("lucky", "BoundElsewhere")
    assert shaky.evicted() == []


def test_a_cleared_nomination_is_set_again_before_and_after_the_evictions(shaky):
    first = two_choices(shaky, finalizers=HOLD)

    def clear():
        shaky.patch("Pod", "urgent/status", {"status": {"nominatedNodeName": None}})

    held_when_evicting = []
    shaky.api.inject(*RECORD, before=clear, after=shaky.let_the_operator_catch_up)
    shaky.api.inject(*EVICTION, before=lambda: held_when_evicting.append(shaky.nomination("urgent")))
    shaky.submit("urgent", "m6", 4)
    until(lambda: shaky.survivors() == {"dear"})
    assert held_when_evicting == [first]
    clear()
    until(lambda: shaky.nomination("urgent") == first)
    for name in ("a", "b"):
        shaky.patch("Pod", name, {"metadata": {"finalizers": None}})
    ends_well(shaky)


def test_a_victim_that_admission_defends_costs_its_neighbour_nothing(shaky):
    two_choices(shaky)
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["pods/eviction"],
        "operations": ["CREATE"],
    }
    spec = {"matchConstraints": {"resourceRules": [rule]}}
    spec["validations"] = [{"expression": f"request.name != 'b' || request.namespace != '{shaky.namespace}'"}]
    named = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": shaky.namespace}}
    binding = {"policyName": shaky.namespace, "validationActions": ["Deny"]}
    shaky.create(named | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    shaky.create(named | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "b"}})
    path = f"/api/v1/namespaces/{shaky.namespace}/pods/b/eviction?dryRun=All"
    until(lambda: shaky.kubectl("create", "--raw", path, "-f", "-", stdin=eviction, check=False).returncode)
    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent")
    assert shaky.evicted() == ["dear"]
    shaky.delete("ValidatingAdmissionPolicy", shaky.namespace)


def test_malformed_and_huge_objects_stop_nothing_else(shaky):
    two_choices(shaky)
    junk = {"kopf.zalando.org/last-handled-configuration": "{not json", "padding": "x" * 250_000}
    shaky.submit("huge", "m6", "1e14", annotations=junk, finalizers=["kopf.zalando.org/KopfFinalizerMarker"])
    shaky.refused_for("huge")
    record = {
        "apiVersion": "priorityoperator.dev/v1alpha1",
        "kind": "Preemption",
        "spec": {"victims": "none"},
    }
    record["metadata"] = {"name": "damaged", "uid": "damaged"}
    shaky.sandbox.store([("priorityoperator.dev/preemptions/damaged", json.dumps(record).encode())])
    shaky.operator.stop()
    shaky.operator.start()
    shaky.submit("urgent", "m6", 4)
    shaky.running("urgent")
    shaky.delete("Preemption", "damaged")
    assert shaky.get("Pod", "huge")["metadata"]["finalizers"] == ["kopf.zalando.org/KopfFinalizerMarker"]


def test_an_error_in_the_webhook_never_denies_a_pod(shaky):
    shaky.classes("p1")
    shaky.policy(objects.priority_policy("all", defaultClass="p1"))
    shaky.api.stalled = ("/namespaces",)
    failing = shaky.api.inject("GET", "/v1/namespaces/test-", status=500, times=inf)
    assert shaky.admits(objects.pod("probe", namespace=shaky.new_namespace()))
    assert failing.hits


def test_it_says_once_that_a_newer_server_is_untested(shaky):
    shaky.node()
    assert "newer than" not in shaky.operator.log
    shaky.api.inject("GET /version", status=200, body={"gitVersion": "v1.40.2-eks-1"}, times=inf)
    shaky.operator.stop()
    shaky.operator.start()
    shaky.let_the_operator_catch_up()
    assert shaky.operator.log.count("newer than") == 1
