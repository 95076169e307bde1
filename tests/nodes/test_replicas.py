"""The operator's own pods under a real kubelet: their probes, and a leader that is killed."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from tests.nodes.shell import run, shell_pod, turn_unready
from tests.support.installed import HOME
from tests.support.kube import until


def process_of(pod):
    """Only the cluster's processes are visible here, and a container's first has the PID 1 inside."""
    for proc in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            first = re.search(r"^NSpid:.*\t1$", (proc / "status").read_text(), re.M)
            ours = first and b"priority-operator" in (proc / "cmdline").read_bytes()
            if ours and f"HOSTNAME={pod}".encode() in (proc / "environ").read_bytes().split(b"\0"):
                return int(proc.name)
    raise AssertionError(f"{pod} has no process")


def serving(scene):
    slices = scene.list("EndpointSlice", HOME, labelSelector=f"kubernetes.io/service-name={HOME}")
    endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or []]
    return {each["targetRef"]["name"] for each in endpoints if each["conditions"]["ready"]}


def test_every_probe_in_the_manifests_is_answered(scene):
    def passed(pod):
        path = f"/api/v1/nodes/{pod['spec']['nodeName']}/proxy/metrics/probes"
        line = (
            rf'^prober_probe_total.*pod="{pod["metadata"]["name"]}".*probe_type="(\w+)",result="successful"'
        )
        kinds = re.findall(line, scene.kubectl("get", "--raw", path).stdout, re.M)
        return {f"{kind.lower()}Probe" for kind in kinds}

    for name, pod in scene.installed.pods().items():
        probes = {key for key in pod["spec"]["containers"][0] if key.endswith("Probe")}
        assert probes >= {"readinessProbe", "livenessProbe"} or name not in serving(scene)
        until(lambda pod=pod, probes=probes: passed(pod) == probes)


def test_a_frozen_replica_leaves_the_service_until_it_answers_again(scene):
    both, leader = until(lambda: len(found := serving(scene)) == 2 and found), scene.installed.leader()
    follower = process_of(*both - {leader})
    os.kill(follower, signal.SIGSTOP)
    try:
        until(lambda: serving(scene) == {leader})
    finally:
        os.kill(follower, signal.SIGCONT)
    until(lambda: serving(scene) == both)


def test_a_leader_killed_in_mid_plan_is_restarted_and_its_successor_evicts_nobody_else(scene):
    def holder():
        return scene.get("Lease", HOME, HOME)["spec"].get("holderIdentity")

    node, linger = scene.node(cpu=4), "while [ -e /ready ]; do sleep 0.1; done; exit 143"
    run(scene, shell_pod(scene, "slow", "p1", 4, node, on_sigterm=linger, terminationGracePeriodSeconds=600))
    scene.run("bystander", "p2", 4, scene.node(cpu=4), terminationGracePeriodSeconds=600)
    scene.submit("urgent", "m6", 4)
    until(lambda: scene.survivors() == {"bystander"})

    leader, identity = scene.installed.leader(), holder()
    os.kill(process_of(leader), signal.SIGKILL)
    scene.restarts[leader] = scene.restarts.get(leader, 0) + 1
    until(lambda: holder() not in (None, identity), timeout=90)
    scene.let_the_operator_catch_up()
    assert scene.nomination("urgent") == node
    turn_unready(scene, "slow")
    assert scene.placed("urgent") == node
    assert scene.evicted() == ["slow"]
    scene.installed.settle()
