"""Each framework's marks, as its source code sets them, and what the model makes of them."""

import gc
import weakref

import msgspec
import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN, GROUP_SIZE, Group, domain_size, gang_size
from priority_operator.model.jobs import read_job
from priority_operator.model.names import NAME_LIMIT
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox.objects import node
from tests.support import kueue
from tests.support.offline import ago, cluster_of, decision, pending, put, running, victims

HOUR = 3600
LWS, KUBEFLOW = "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"


def marks(labels=None, annotations=None, owner=None, env=None):
    return {"labels": labels or {}, "annotations": annotations or {}, "owner": owner, "env": env or {}}


def stacked(*layers):
    merged = {field: {} for field in ("labels", "annotations", "env")}
    for layer in layers:
        merged = {field: values | layer[field] for field, values in merged.items()}
    return merged | {"owner": layers[0]["owner"]}


def under_kueue(kind):
    labels, annotations = (
        {kueue.PREFIX + k: v for k, v in each.items()} for each in kueue.marks(kind, "k", 3)
    )
    return marks(labels, annotations, None if kind == "Pod" else f"{kind}/x")


def lifecycle_of(found, *others, **spec):
    options = {"labels": found["labels"], "annotations": found["annotations"], "owner": found["owner"]}
    manifest = running("pod", 1, 1, "n0", **options, **spec)
    manifest["spec"]["containers"][0]["env"] = [{"name": k, "value": v} for k, v in found["env"].items()]
    return cluster_of(manifest, *others).pods["default/pod"].template.lifecycle


VOLCANO = marks(annotations={"scheduling.k8s.io/group-name": "v"})
DRIVER = marks({"spark-app-selector": "x", "spark-role": "driver"})
EXECUTOR = marks({"spark-app-selector": "x", "spark-role": "executor"}, owner="Pod/driver")
HEAD = marks({"ray.io/cluster": "x", "ray.io/node-type": "head"}, owner="RayCluster/x")
RAY_WORKER = marks({"ray.io/cluster": "x", "ray.io/node-type": "worker"}, owner="RayCluster/x")
RAY_HOST = stacked(RAY_WORKER, marks({"ray.io/worker-group-replica-name": "tpu-a"}))
JOBSET = marks(
    {"jobset.sigs.k8s.io/jobset-name": "x", "batch.kubernetes.io/job-completion-index": "0"}, owner="Job/x"
)
EXCLUSIVE = marks(annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"})
LWS_LEADER = marks({f"{LWS}group-key": "x", f"{LWS}worker-index": "0"}, {f"{LWS}size": "4"}, "StatefulSet/x")
TORCH = marks({f"{KUBEFLOW}job-name": "x", f"{KUBEFLOW}replica-index": "1"}, owner="PyTorchJob/x")
ELASTIC = stacked(TORCH, marks(env={"PET_NNODES": "2:5"}))
FLINK = marks({"app": "x", "type": "flink-native-kubernetes", "component": "jobmanager"})
FIRST = {"essential": True, "goes_first": True}


def group(name, role="member", **fields):
    return Group(f"default/{name}", role, **fields)


GROUPS = {
    "no marks": (marks({"app": "web"}), None),
    "our label": (
        marks({GROUP_LABEL: "x"}, {GROUP_SIZE: "5", GROUP_MIN: "2"}),
        group("Group/x", size=5, minimum=2),
    ),
    "opted out": (stacked(TORCH, marks({GROUP_LABEL: "none"})), None),
    "malformed": (marks({GROUP_LABEL: "x"}, {GROUP_MIN: "two"}), group("Group/x", malformed=(GROUP_MIN,))),
    "LeaderWorkerSet": (LWS_LEADER, group("LeaderWorkerSet/x", size=4, **FIRST)),
    "LeaderWorkerSet, exclusive, under Kueue": (
        stacked(
            LWS_LEADER, under_kueue("StatefulSet"), marks(annotations={f"{LWS}exclusive-topology": "rack"})
        ),
        group("LeaderWorkerSet/x", size=4, exclusive_topology="rack", **FIRST),
    ),
    "PyTorchJob": (stacked(TORCH, marks(env={"PET_NNODES": "5"})), group("Kubeflow/x")),
    "PyTorchJob, elastic": (ELASTIC, group("Kubeflow/x", minimum=2)),
    "PyTorchJob, elastic, worker 0": (
        stacked(ELASTIC, marks({f"{KUBEFLOW}replica-index": "0"})),
        group("Kubeflow/x", minimum=2, essential=True),
    ),
    "PyTorchJob, elastic, with our minimum": (
        stacked(ELASTIC, marks(annotations={GROUP_MIN: "3"})),
        group("Kubeflow/x", minimum=3),
    ),
    "MPIJob's launcher": (
        marks({f"{KUBEFLOW}job-name": "x", f"{KUBEFLOW}job-role": "launcher"}, owner="Job/x-launcher"),
        group("Kubeflow/x", essential=True),
    ),
    "JobSet under Kueue": (stacked(JOBSET, under_kueue("Job")), group("JobSet/x")),
    "JobSet, exclusive": (stacked(JOBSET, EXCLUSIVE), group("JobSet/x", exclusive_topology="rack", **FIRST)),
    "JobSet, placed by node selectors": (
        stacked(JOBSET, EXCLUSIVE, marks(annotations={"alpha.jobset.sigs.k8s.io/node-selector": "true"})),
        group("JobSet/x"),
    ),
    "Kueue's Job": (under_kueue("Job"), group("Workload/k", sized_by_job=True)),
    "Kueue's Job, with the label alone": (
        under_kueue("Job") | {"annotations": {}},
        group("Workload/x", sized_by_job=True),
    ),
    "Kueue's pod group": (under_kueue("Pod"), group("Kueue/k", size=3, released_whole=True)),
    "Kueue's StatefulSet": (under_kueue("StatefulSet"), None),
    "Kueue's StatefulSet, by label": (
        stacked(under_kueue("StatefulSet"), marks({kueue.GROUP_NAME: "k"})),
        None,
    ),
    "Kueue's Deployment": (under_kueue("Deployment"), None),
    "Spark driver under Volcano": (stacked(DRIVER, VOLCANO), group("Spark/x", "leader")),
    "Spark executor under Volcano": (stacked(EXECUTOR, VOLCANO), group("Spark/x", "follower")),
    "Spark driver under Kueue": (stacked(DRIVER, under_kueue("Job")), group("Spark/x", "leader")),
    "Spark executor under Kueue": (
        stacked(EXECUTOR, under_kueue("Job"), marks({f"{kueue.PREFIX}podset": "executor"})),
        group("Workload/k", part_of="default/Spark/x"),
    ),
    "Ray head": (HEAD, group("RayCluster/x", "leader")),
    "Ray worker": (RAY_WORKER, group("RayCluster/x", "follower")),
    "Ray host": (RAY_HOST, group("RayReplica/tpu-a", part_of="default/RayCluster/x")),
    "Ray head under Kueue": (
        stacked(HEAD, under_kueue("Job"), marks({f"{kueue.PREFIX}podset": "head"})),
        group("Workload/k", essential=True),
    ),
    "Flink": (FLINK, group("Flink/x", **FIRST)),
    "Grove": (marks({"grove.io/podgang": "x"}), group("PodGang/x")),
    "coscheduling": (marks({"scheduling.x-k8s.io/pod-group": "x"}), group("PodGroup/x")),
    "Volcano": (VOLCANO, group("PodGroup/v")),
    "Volcano's own": (marks(annotations={"scheduling.k8s.io/group-name": "podgroup-" + "0" * 36}), None),
}


@pytest.mark.parametrize(("found", "expected"), GROUPS.values(), ids=GROUPS)
def test_a_pods_marks_give_its_group(found, expected):
    assert lifecycle_of(found).group == expected


def ray_head_of(kind):
    return stacked(
        HEAD, marks(env={"RAY_USAGE_STATS_EXTRA_TAGS": f"kuberay_version=v1.5.0;kuberay_crd={kind}"})
    )


@pytest.mark.parametrize(
    ("found", "fails"),
    [
        (marks(owner="Workflow/x"), True),
        (marks({GROUP_LABEL: "none"}, owner="TaskRun/x"), True),
        (marks({"kubernetes_executor": "True"}), True),
        (marks({"kubernetes_pod_operator": "True"}), True),
        (stacked(DRIVER, VOLCANO), True),
        (ray_head_of("RayJob"), True),
        (ray_head_of("RayService"), False),
        (TORCH | {"owner": "TFJob/x"}, True),
        (TORCH, False),
        (EXECUTOR, False),
        (marks({"kubevirt.io": "virt-launcher"}, owner="VirtualMachineInstance/x"), False),
    ],
)
def test_some_runs_fail_when_their_pod_goes(found, fails):
    assert lifecycle_of(found).fails_owner == fails


def test_long_names_are_shortened_and_stay_distinct():
    def read(ending):
        name = "x" * 250_000 + ending
        lifecycle = lifecycle_of(
            marks(annotations={"scheduling.k8s.io/group-name": name}, owner=f"Job/{name}")
        )
        assert len(msgspec.json.encode(lifecycle)) < 4 * NAME_LIMIT
        return lifecycle.group.key, lifecycle.workload

    assert read("a") == read("a")
    assert not set(read("a")) & set(read("b"))


def job(status=None, deleted=None, **spec):
    metadata = {"name": "x", "namespace": "default", "deletionTimestamp": deleted}
    return read_job(msgspec.json.encode({"metadata": metadata, "spec": spec, "status": status or {}}))


@pytest.mark.parametrize(
    ("spec", "succeeded", "size"),
    [
        ({"parallelism": 3, "completions": 3}, 0, 3),
        ({"parallelism": 3, "completions": 3}, 2, 1),
        ({"parallelism": 3, "completions": 100}, 50, 3),
        ({"parallelism": 9, "completions": 2}, 0, 2),
        ({"parallelism": 3}, 1, 2),
    ],
)
def test_a_jobs_size_leaves_out_what_has_succeeded(spec, succeeded, size):
    jobs = {"default/x": job({"succeeded": succeeded}, **spec)}
    assert gang_size(jobs, lifecycle_of(under_kueue("Job"))) == size
    assert domain_size(jobs, lifecycle_of(stacked(JOBSET, EXCLUSIVE))) == size
    assert gang_size(jobs, lifecycle_of(JOBSET)) == 0  # it may have other Jobs


def test_a_job_is_stopping_once_it_is_suspended_deleted_or_failed():
    def failure(status):
        return job({"conditions": [{"type": "FailureTarget", "status": status}]})

    assert all(each.stopping for each in (job(suspend=True), job(deleted=ago(1)), failure("True")))
    assert not any(each.stopping for each in (job({"failed": 3}), failure("False")))


def pod_group(min_count=0, **spec):
    policy = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    metadata = {"name": "g", "namespace": "default"}
    return {"kind": "PodGroup", "metadata": metadata, "spec": {"schedulingPolicy": policy, **spec}}


IN_POD_GROUP = {"schedulingGroup": {"podGroupName": "g"}}
ELASTIC_GANG, RIGID_GANG = group("PodGroup/g", minimum=3, quorum=3), group("PodGroup/g", quorum=3)


@pytest.mark.parametrize(
    ("found", "stored", "expected"),
    [
        (marks(), pod_group(), None),
        (marks(), pod_group(1), None),
        (marks(), pod_group(3, disruptionMode="Pod"), ELASTIC_GANG),
        (marks(), pod_group(3, disruptionMode="PodGroup"), RIGID_GANG),
        # As Kubernetes 1.37 writes them.
        (
            marks(),
            pod_group(3, disruptionMode={"single": {}}, workloadRef={"workloadName": "w"}),
            ELASTIC_GANG,
        ),
        (marks(), pod_group(3, disruptionMode={"all": {}}), RIGID_GANG),
        (JOBSET, pod_group(), group("JobSet/x")),
        (JOBSET, pod_group(3), group("JobSet/x", quorum=3)),
        (HEAD, pod_group(1), group("RayCluster/x", "leader")),
        (HEAD, pod_group(3), group("PodGroup/g", minimum=3, quorum=3, essential=True)),
        (RAY_WORKER, pod_group(3), group("PodGroup/g", minimum=3, quorum=3, part_of="default/RayCluster/x")),
    ],
)
def test_a_scheduling_group_means_what_its_pod_group_says(found, stored, expected):
    assert lifecycle_of(found, stored, **IN_POD_GROUP).group == expected


def pod_group_on_two_full_nodes(*stored):
    low = [running(f"low-{n}", 1, 4, f"n{n}", HOUR * (1 + n)) for n in range(2)]
    members = [pending(name, 6, 4, **IN_POD_GROUP) for name in ("urgent", "second", "third")]
    for each in members:
        each["metadata"]["creationTimestamp"] = ago(HOUR)
    return cluster_of(*stored, node("n0"), node("n1"), *low, *members)


def test_pending_pods_follow_their_pod_group_as_it_comes_changes_and_goes():
    cluster = pod_group_on_two_full_nodes()
    assert "PodGroup that cannot be found" in str(decision(cluster))
    assert "only for 2 of 3" in str(decision(put(cluster, pod_group(3))))
    assert victims(decision(put(cluster, pod_group(2)))) == ["low-0", "low-1"]
    assert len(cluster.pending) == 1  # they still share a template
    assert victims(decision(put(cluster, pod_group()))) == ["low-0"]
    assert not cluster.pending_gangs
    cluster.pod_groups.drop("default/g")
    assert "PodGroup that cannot be found" in str(decision(cluster))


@pytest.mark.parametrize(
    "spec",
    [
        {"schedulingConstraints": {"topology": [{"key": "rack"}]}},
        {"resourceClaims": [{"name": "link", "resourceClaimName": "link"}]},
        {"parentCompositePodGroupName": "all"},
    ],
)
def test_nothing_is_evicted_for_a_pod_group_that_asks_for_more(spec):
    (field,) = spec
    assert f"PodGroup with spec.{field}" in str(decision(pod_group_on_two_full_nodes(pod_group(2, **spec))))


def test_a_member_reads_the_same_twice_and_leaves_nothing_behind():
    manifest = running("pod", 1, 1, "n0", labels={"only": "here"}, **IN_POD_GROUP)
    cluster = put(Cluster(), manifest, pod_group(3))
    assert cluster.pods.read(msgspec.json.encode(manifest)) == cluster.pods["default/pod"]
    template = weakref.ref(cluster.pods["default/pod"].template)
    cluster.pods.drop("default/pod")
    gc.collect()
    assert template() is None
