"""Groups that wait, with the marks that their frameworks give them. Each plan must also pass its review."""

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN, GROUP_SIZE
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import why_withdraw
from priority_operator.sandbox.objects import node
from tests.support.offline import (
    NOW,
    OWNER,
    REQUIRED,
    ago,
    cluster_of,
    decision,
    pdb,
    pending,
    put,
    running,
    victims,
    with_classes,
)

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

GANG = {GROUP_LABEL: "g"}
HEAD = {"ray.io/cluster": "ray", "ray.io/node-type": "head"}
WORKER = {"ray.io/cluster": "ray", "ray.io/node-type": "worker"}


def waiting(name, labels, cpu=4, priority=6, age=60, job="", kind="m", **options):
    """Its class is managed (`m`), plain (`p`), `Never` but not managed (`n`), or it has none."""
    manifest = pending(
        name, priority, cpu, "0/1 nodes are available. preemption: no", labels=labels, **options
    )
    manifest["metadata"]["creationTimestamp"] = ago(age)
    manifest["spec"]["priorityClassName"] = kind and f"{kind}{priority}"
    if kind in ("p", ""):
        manifest["spec"]["preemptionPolicy"] = "PreemptLowerPriority"
    if job:
        manifest["metadata"]["ownerReferences"] = [OWNER | {"kind": "Job", "name": job}]
    return manifest


def job(name, pods, succeeded=0):
    return {
        "kind": "Job",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"parallelism": pods, "completions": pods},
        "status": {"succeeded": succeeded, "startTime": ago(600)},
    }


def full(count, first=0, priority=1, **labels):
    """Each node is filled by one pod. Those on later nodes have run longer."""
    return [
        each
        for n in range(first, first + count)
        for each in (
            node(f"n{n}", labels=labels),
            running(f"low{n}", priority, 4, f"n{n}", 60 * (n + 1), labels={"app": f"low{n}"}),
        )
    ]


def answer(cluster, name="w0", earlier=()):
    found = decide_for(Draft(cluster, NOW, earlier), cluster.pods[f"default/{name}"])
    if isinstance(found, Plan):
        assert review(cluster, found, earlier) is None
    return found


def review(cluster, plan, earlier=()):
    return why_withdraw(Draft(cluster, NOW, [*earlier, plan]), plan)


def add(cluster, *manifests):
    return put(cluster, *with_classes(manifests))


def names(decided):
    return sorted(pod.name for pod in decided.pods)


# Sizes


def admitted(name, **options):
    marks = {"kueue.x-k8s.io/workload": "job-train-1"}
    return waiting(name, {"kueue.x-k8s.io/podset": "main"}, job="train", annotations=marks, **options)


def test_a_job_that_kueue_admitted_has_the_size_of_the_job():
    cluster = cluster_of(*full(2), job("train", 3), admitted("w0", age=10), admitted("w1", age=10))
    assert answer(cluster).reason is Reason.GroupIncomplete
    assert answer(add(cluster, admitted("w2", age=0))).reason is Reason.GroupDoesNotFit
    assert len(answer(add(cluster, *full(1, first=2))).victims) == 3


def test_the_pods_of_a_statefulset_under_kueue_are_served_alone():
    marks = {"kueue.x-k8s.io/pod-group-total-count": "3", "kueue.x-k8s.io/pod-group-serving": "true"}
    pods = [
        waiting(f"w{n}", {"kueue.x-k8s.io/pod-group-name": "db"}, age=0, annotations=marks) for n in (0, 1)
    ]
    assert names(answer(cluster_of(*full(1), *pods))) == ["w0"]


KUEUE_GROUP = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}


@pytest.mark.parametrize(
    ("retried", "wait"),
    [
        (lambda age: admitted("w0", age=age), 0),
        (lambda age: waiting("w0", {}, age=age, annotations=KUEUE_GROUP), 3),
        (lambda age: waiting("w0", GANG, age=age, job="train", annotations={GROUP_SIZE: "3"}), 3),
        (lambda age: waiting("w0", GANG, age=age, annotations={GROUP_SIZE: "3"}), 31),
    ],
    ids=["admitted Job", "Kueue pod group", "Job", "bare pods"],
)
def test_the_last_of_three_is_retried_after_two_have_succeeded(retried, wait):
    cluster = cluster_of(*full(1), job("train", 3, succeeded=2), retried(0))
    if wait:
        assert answer(cluster).until == NOW + wait
    assert victims(answer(add(cluster, retried(wait)))) == ["low0"]


def pod_group(**policy):
    metadata = {"name": "g", "namespace": "default"}
    return {"kind": "PodGroup", "metadata": metadata, "spec": {"schedulingPolicy": policy}}


def test_a_scheduling_group_means_what_its_pod_group_says():
    pods = [waiting(f"w{n}", {}, schedulingGroup={"podGroupName": "g"}) for n in range(3)]
    cluster = cluster_of(*full(2), *pods)
    assert names(answer(add(cluster, pod_group(basic={})))) == ["w0"]
    assert answer(add(cluster, pod_group(gang={"minCount": 3}))).reason is Reason.GroupDoesNotFit
    plan = answer(add(cluster, pod_group(gang={"minCount": 2})))
    assert names(plan) == ["w0", "w1"]
    short = answer(add(cluster, pod_group(gang={"minCount": 4}), *full(4)))
    assert (short.reason, short.until) == (Reason.GroupIncomplete, 0)  # the scheduler would bind none
    cluster.pods.drop("default/w2")
    assert review(cluster, plan) is Reason.GroupIncomplete


# Members of other classes


def launcher(cpu, priority=0, kind=""):
    return waiting("launcher", GANG, cpu, priority, kind=kind)


@pytest.mark.parametrize(
    ("other", "served"),
    [
        (launcher(2), False),
        (launcher(1), True),  # in what the workers leave over
        (launcher(4, 1, "p"), False),
        (launcher(4, 2, "p"), True),  # the scheduler preempts for it
        (launcher(4, 2, "n"), False),
        (launcher(4, 9, "n"), True),  # it takes the first room, and we make more
        (launcher(5, 9, "n"), False),
    ],
)
def test_workers_get_room_only_if_a_member_of_another_class_can_run_too(other, served):
    found = answer(cluster_of(*full(3), waiting("w0", GANG, 3), waiting("w1", GANG, 3), other))
    assert names(found) == ["w0", "w1"]
    if served:
        assert len(found.victims) == 2
    else:
        assert "no room for all of its group (not for its pod launcher)" in found.describe()


def test_a_plan_is_withdrawn_when_a_launcher_arrives_that_cannot_run():
    cluster = cluster_of(*full(2), waiting("w0", GANG))
    plan = answer(cluster)
    assert review(add(cluster, launcher(1)), plan) is Reason.GroupDoesNotFit


def test_a_gang_of_a_class_that_is_not_adopted_is_planned_as_adoption_would():
    cluster = cluster_of(*full(2), *(waiting(f"w{n}", GANG, kind="p", age=0) for n in range(3)))
    assert answer(cluster).reason is Reason.SchedulerPreempts
    assert decision(cluster, "w0").reason is Reason.GroupDoesNotFit
    assert len(decision(add(cluster, *full(1, first=2)), "w0").victims) == 3
    assert decision(add(cluster, launcher(1)), "w0").reason is Reason.GroupDoesNotFit


# Leaders


def test_a_head_gets_the_only_room_and_its_workers_wait_for_it():
    cluster = cluster_of(*full(1), waiting("head", HEAD), waiting("w0", WORKER))
    assert answer(cluster).reason is Reason.LeaderFirst
    head = answer(cluster, "head")
    assert answer(cluster, earlier=[head]).reason is Reason.Insufficient

    worker = answer(add(cluster, *full(1, first=1)), earlier=[head])
    assert (victims(head), victims(worker)) == (["low0"], ["low1"])
    assert review(cluster, worker) is Reason.LeaderFirst  # the head's plan has ended


@pytest.mark.parametrize("head", [{"cpu": 9}, {"cpu": 9, "priority": 2}, {"priority": 0, "kind": ""}])
def test_nothing_is_evicted_for_workers_whose_head_cannot_run(head):
    cluster = cluster_of(*full(3), waiting("head", HEAD, **head), waiting("w0", WORKER))
    assert answer(cluster).reason in (Reason.LeaderFirst, Reason.GroupDoesNotFit)


def test_workers_that_outrank_their_head_go_first_but_only_if_room_is_left_for_it():
    cluster = cluster_of(
        *full(2), waiting("head", HEAD, priority=2), *(waiting(f"w{n}", WORKER) for n in (0, 1))
    )
    assert answer(cluster).reason is Reason.GroupDoesNotFit
    assert answer(cluster, "head").reason is Reason.Rival
    workers = answer(add(cluster, *full(1, first=2)))
    assert names(workers) == ["w0", "w1"]
    assert victims(answer(cluster, "head", [workers])) == ["low2"]


def test_the_hosts_of_a_ray_replica_get_room_together_and_after_their_head():
    hosts = [
        waiting(f"w{n}", WORKER | {"ray.io/worker-group-replica-name": f"replica-{n // 4}"}) for n in range(8)
    ]
    cluster = cluster_of(*full(7), *hosts)
    first = answer(cluster)
    assert names(first) == ["w0", "w1", "w2", "w3"]
    assert answer(cluster, "w4", [first]).reason is Reason.GroupDoesNotFit
    assert answer(add(cluster, waiting("head", HEAD, 9))).reason is Reason.LeaderFirst


# Elastic jobs


def elastic(count, minimum=2, labels=GANG):
    return [waiting(f"w{n}", labels, annotations={GROUP_MIN: str(minimum)}) for n in range(count)]


@pytest.mark.parametrize(("nodes", "placed"), [(2, 2), (3, 3), (6, 5)])
def test_an_elastic_job_gets_room_for_as_many_as_can_have_it(nodes, placed):
    plan = answer(cluster_of(*full(nodes), *elastic(5)), "w4")
    assert (len(plan.victims), len(plan.pods), "w4" in names(plan)) == (placed, placed, True)


def test_an_elastic_job_gets_nothing_below_its_minimum_towards_which_running_members_count():
    cluster = cluster_of(*full(2), *elastic(5, minimum=3))
    assert "only for 2 of 5 Pending pods, and it needs 3" in answer(cluster).describe()
    fellow = running("fellow", 6, 4, "own", labels=GANG, annotations={GROUP_MIN: "3"})
    plan = answer(add(cluster, node("own"), fellow))
    assert len(plan.victims) == 2
    rest = next(f"w{n}" for n in range(5) if f"w{n}" not in names(plan))
    refusal = answer(cluster, rest, [plan])
    assert len(refusal.pods) == 3  # one refusal serves all that were left out
    assert not refusal.reason.alerted  # the job runs, and stock preemption would do no more for it

    cluster.pods.drop("default/fellow")
    assert review(cluster, plan) is Reason.GroupChanged


def test_an_elastic_job_never_runs_without_its_master():
    torch = {"training.kubeflow.org/job-name": "torch"}
    master = torch | {"training.kubeflow.org/job-role": "master"}
    cluster = cluster_of(*full(3), *elastic(5, labels=torch), waiting("master", master, 9))
    assert answer(cluster).reason is Reason.GroupDoesNotFit
    assert names(answer(add(cluster, waiting("master", master)))) == ["master", "w0", "w1"]


def test_an_elastic_member_that_fits_nowhere_does_not_take_the_others_with_it():
    cluster = cluster_of(*full(3), *elastic(2), waiting("huge", GANG, 9, annotations={GROUP_MIN: "2"}))
    assert names(answer(cluster, "huge")) == ["huge"]
    assert len(answer(cluster).victims) == 2


# Exclusive topology


def exclusive(key, value):
    """The affinity that the webhooks of JobSet and LeaderWorkerSet give a leader."""

    def term(*expressions):
        return {REQUIRED: [{"topologyKey": "rack", "labelSelector": {"matchExpressions": list(expressions)}}]}

    return {
        "podAffinity": term({"key": key, "operator": "In", "values": [value]}),
        "podAntiAffinity": term(
            {"key": key, "operator": "Exists"}, {"key": key, "operator": "NotIn", "values": [value]}
        ),
    }


def lws_leader(size, cpu=4):
    lws = "leaderworkerset.sigs.k8s.io/"
    return waiting(
        "w0",
        {lws + "group-key": "k", lws + "worker-index": "0"},
        cpu,
        age=0,
        annotations={lws + "size": str(size), lws + "exclusive-topology": "rack"},
        affinity=exclusive(lws + "group-key", "k"),
    )


def jobset_leader(index):
    key = "jobset.sigs.k8s.io/job-key"
    return waiting(
        f"w{index}",
        {
            "jobset.sigs.k8s.io/jobset-name": "set",
            key: str(index),
            "batch.kubernetes.io/job-completion-index": "0",
        },
        job=f"set-{index}",
        annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
        affinity=exclusive(key, str(index)),
    )


RACKS = [*full(2, rack="small"), *full(3, first=2, rack="large")]


def test_a_leader_goes_to_a_rack_that_holds_its_followers_or_nowhere():
    cluster = cluster_of(*RACKS, lws_leader(3))
    plan = answer(cluster)
    assert victims(plan) == ["low2"]  # its followers evict for themselves, once they exist
    add(cluster, pdb("one", {"app": "low4"}, 0))
    assert review(cluster, plan) is Reason.GroupDoesNotFit
    assert answer(cluster).names(Reason.GroupDoesNotFit)
    assert answer(cluster).reason is Reason.PDB
    assert answer(cluster_of(*RACKS, lws_leader(4))).reason is Reason.GroupDoesNotFit


def test_followers_may_share_the_nodes_of_their_rack():
    assert answer(cluster_of(*RACKS, lws_leader(6, cpu=2))).node == "n2"
    assert answer(cluster_of(*RACKS, lws_leader(90, cpu="100m"))).node == "n2"


def test_each_job_of_a_jobset_needs_a_rack_of_its_own():
    cluster = cluster_of(*RACKS, jobset_leader(0), jobset_leader(1), job("set-0", 3), job("set-1", 3))
    assert answer(cluster).reason is Reason.GroupDoesNotFit
    plan = answer(add(cluster, job("set-0", 2)))
    assert {each.pod.name: each.node for each in plan.assignments} == {"w0": "n0", "w1": "n2"}
