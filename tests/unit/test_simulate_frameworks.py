"""The plugin on the custom resources of JobSet, Kubeflow, LeaderWorkerSet and KubeRay."""

import json
from functools import partial

import pytest
import yaml
from typer.testing import CliRunner

from priority_operator.analysis.simulation import forecast
from priority_operator.cli.plugin.main import app
from priority_operator.cli.plugin.options import Failure
from priority_operator.sandbox.objects import node, priority_class
from tests.support.offline import pending, running
from tests.support.plugin import write_snapshot

RACK = "example.com/rack"
ELSEWHERE = [node("cordoned", unschedulable=True), running("other", 1, 1, "cordoned")]  # snapshots need pods
LWS = "leaderworkerset.sigs.k8s.io"


def template(cpu, class_name="m9"):
    container = {"name": "a", "image": "a", "resources": {"requests": {"cpu": cpu}}}
    return {"spec": {"priorityClassName": class_name, "containers": [container]}}


def resource(version, kind, spec, annotations=None):
    metadata = {"name": "x", "namespace": "default", "annotations": annotations or {}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def replicated(name, pods, cpu=4, **fields):
    return {"name": name, "template": {"spec": {"parallelism": pods, "template": template(cpu)}}, **fields}


def jobset(*jobs, annotations=None, **spec):
    return resource("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": list(jobs), **spec}, annotations)


def pytorch(pods, **spec):
    specs = {"Master": {"template": template(4)}, "Worker": {"replicas": pods - 1, "template": template(4)}}
    return resource("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": specs, **spec})


def mpi(pods, version="v2beta1", launcher=None, **spec):
    workers = {"replicas": pods - 1, "template": template(4)}
    specs = {"Launcher": {"template": launcher or template(4)}, "Worker": workers}
    return resource(f"kubeflow.org/{version}", "MPIJob", {"mpiReplicaSpecs": specs, **spec})


def lws(size, cpu=4, annotations=None, **spec):
    spec["leaderWorkerTemplate"] = {"size": size, "workerTemplate": template(cpu)}
    return resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec, annotations)


def ray(head_cpu=0, **group):
    groups = [{"groupName": "gpu", "template": template(4), **group}]
    spec = {"headGroupSpec": {"template": template(head_cpu)}, "workerGroupSpecs": groups}
    return resource("ray.io/v1", "RayCluster", spec)


GANGS = {
    "JobSet": lambda pods: jobset(replicated("a", 1), replicated("b", 1, replicas=pods - 1)),
    "PyTorchJob": pytorch,
    "MPIJob": mpi,
    "MPIJob v1": partial(mpi, version="v1"),
    "LeaderWorkerSet": lws,
    "RayCluster": lambda pods: ray(replicas=1, numOfHosts=pods),
}


def full_nodes(*racks):
    """Each holds one low pod."""
    nodes = [node(f"n{index}", 4, {RACK: rack}) for index, rack in enumerate(racks)]
    return [*nodes, *(running(f"low-{index}", 1, 4, f"n{index}") for index in range(len(racks)))]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "_MOST_RUNS", 12)  # one round of the orders and node choices

    def run(cluster, *arguments, apply=None):
        source = write_snapshot(tmp_path, priority_class("m9", 9, managed=True), *ELSEWHERE, *cluster)
        text = yaml.safe_dump(apply) if apply else None
        return json.loads(
            CliRunner().invoke(app, [*arguments, source, "-o", "json"], text, catch_exceptions=False).stdout
        )

    return run


@pytest.fixture
def simulate(run):
    def simulate(cluster, manifest):
        """The resource's outcome, the node of each of its pods, and the most evictions in any run."""
        found = run(cluster, "simulate", "-f", "-", apply=manifest)
        (own,) = (each for each in found["workloads"] if each["workload"] == f"default/{manifest['kind']}/x")
        nodes = {
            each["pod"].partition("/")[2]: each.get("node") for each in found["pods"] if "/x-" in each["pod"]
        }
        return own, nodes, sum(each["evicted"][1] for each in found["workloads"])

    return simulate


@pytest.mark.parametrize("kind", GANGS)
def test_a_gang_gets_room_for_all_its_pods_or_nothing_is_evicted(simulate, kind):
    own, _, evicted = simulate(full_nodes(*"aaa"), GANGS[kind](3))
    assert (own["verdict"], evicted) == ("survives", 3)
    own, _, evicted = simulate(full_nodes(*"aaa"), GANGS[kind](4))
    assert (own["verdict"], evicted) == ("fails", 0)


def test_an_elastic_job_runs_with_the_pods_that_can_have_room(simulate):
    own, _, evicted = simulate(
        full_nodes(*"aaa"), pytorch(5, elasticPolicy={"minReplicas": 2, "maxReplicas": 5})
    )
    assert (own["running"], own["pending"], evicted) == ([3, 3], [2, 2], 3)


def test_nothing_is_evicted_for_pods_whose_head_or_launcher_cannot_run(simulate):
    for manifest in (ray(head_cpu=8, replicas=2), mpi(3, launcher=template(8, ""))):
        own, _, evicted = simulate(full_nodes(*"aaa"), manifest)
        assert (own["verdict"], evicted) == ("fails", 0)


@pytest.mark.parametrize(
    "manifest",
    [
        jobset(replicated("a", 2), annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}),
        lws(2, annotations={f"{LWS}/exclusive-topology": RACK}),
    ],
    ids=["JobSet", "LeaderWorkerSet"],
)
def test_an_exclusive_group_gets_a_rack_that_holds_it_whole(simulate, manifest):
    own, nodes, evicted = simulate(full_nodes(*"abbc"), manifest)
    assert (own["verdict"], sorted(nodes.values()), evicted) == ("survives", ["n1", "n2"], 2)


def test_pods_that_wait_for_others_are_not_made_before_them(simulate):
    waiting = [
        jobset(replicated("a", 1, 8), replicated("b", 1), startupPolicy={"startupPolicyOrder": "InOrder"}),
        mpi(3, launcher=template(0), launcherCreationPolicy="WaitForWorkersReady"),
    ]
    assert simulate([node("n", 4)], waiting[0])[1] == {"x-a-0-0": None, "x-b-0-0": None}
    assert simulate([node("n", 4)], waiting[1])[1]["x-launcher"] is None
    second = replicated("b", 1, dependsOn=[{"name": "a", "status": "Complete"}])
    own, nodes, _ = simulate([node("n", 4)], jobset(replicated("a", 1), second))
    assert (own["verdict"], nodes) == ("survives", {"x-b-0-0": "n"})


def test_kuberays_own_rules_decide_how_many_pods_come_and_how_large(simulate):
    nodes = [node(f"n{index}", 4) for index in range(4)]
    assert simulate(nodes, ray(replicas=9, maxReplicas=2))[0]["wanted"] == 3
    assert simulate(nodes, ray(minReplicas=1))[0]["wanted"] == 2
    with_autoscaler = ray(head_cpu=4)
    with_autoscaler["spec"]["enableInTreeAutoscaling"] = True
    assert simulate(nodes, with_autoscaler)[0]["verdict"] == "fails"


def test_each_node_starts_from_the_resources_pods(run):
    found = run(
        [node("a", 4), node("b", 4)], "simulate", "--each-node", "--delete-nodes", "-f", "-", apply=lws(2)
    )
    harmed = {each["node"]: [(x["workload"], x["wanted"]) for x in each["harmed"]] for each in found["nodes"]}
    assert harmed["a"] == harmed["b"] == [("default/LeaderWorkerSet/x", 2)]


def test_a_running_set_keeps_its_pods_and_rolls_only_for_a_new_template(simulate):
    def pod(name, index, owner):
        labels = {"name": "x", "group-index": "0", "worker-index": index, "group-key": "k"}
        labels = {f"{LWS}/{key}": value for key, value in labels.items()}
        return running(name, 9, 4, f"n{index}", owner=f"StatefulSet/{owner}", labels=labels)

    cluster = [
        *(node(f"n{index}", 4) for index in range(4)),
        pod("x-0", "0", "x"),
        pod("x-0-1", "1", "x-0"),
        lws(2),
    ]
    own, nodes, _ = simulate(cluster, lws(2, replicas=2))
    assert (own["verdict"], own["running"], sorted(nodes)) == ("survives", [4, 4], ["x-1", "x-1-1"])
    own, _, _ = simulate(cluster, lws(2, cpu=8))
    assert (own["verdict"], own["wanted"], own["running"]) == ("fails", 2, [0, 0])


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (lws(2, replica=3), "there is no field replica; write replicas"),
        (lws(2) | {"metadata": {"name": True}}, "name is true, which is not text"),
        (ray(replicas="2"), "replicas must be a whole number"),
        (ray(replicas=2**31), "at most 150,000 pods"),
        (mpi(2, launcher={"spec": {"container": []}}), "write containers"),
        (jobset({"name": "a"}), "it has no 'template'"),
    ],
)
def test_a_resource_that_is_not_understood_is_an_error(simulate, manifest, cause):
    with pytest.raises(Failure, match=cause):
        simulate([node("n")], manifest)


@pytest.mark.parametrize("kind", GANGS)
def test_lint_checks_each_pod_template(kind):
    text = yaml.safe_dump(GANGS[kind](2)).replace("priorityClassName", "priorityClasName")
    findings = json.loads(CliRunner().invoke(app, ["lint", "-", "-o", "json"], text).stdout)["findings"]
    lines = [number for number, line in enumerate(text.splitlines(), 1) if "priorityClasName" in line]
    assert [(each["rule"], each["line"]) for each in findings] == [("unknown-field", each) for each in lines]


def test_audit_sees_the_templates_of_a_resource_without_pods(run):
    findings = run([mpi(2, launcher=template(1, "gone"))], "audit")["findings"]
    assert [each["object"] for each in findings if each["rule"] == "unknown-class"] == ["MPIJob/x"]


def test_explain_shows_what_adoption_would_do_for_a_whole_gang(run):
    def gang(size):
        options = {
            "labels": {"training.kubeflow.org/job-name": "x"},
            "preemptionPolicy": "PreemptLowerPriority",
        }
        return [pending(f"x-{index}", 9, 4, priorityClassName="p9", **options) for index in range(size)]

    assert len(run([*full_nodes(*"aaa"), *gang(3)], "explain", "x-0")["victims"]) == 3
    assert "victims" not in run([*full_nodes(*"aaa"), *gang(4)], "explain", "x-0")
