"""Groups and services as victims: which are chosen, and what loss is recorded."""

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN
from priority_operator.model.pod_wire import CHECKPOINTED_AT
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.search.choice import choose
from priority_operator.planner.search.nodes import NODE_LIMIT
from priority_operator.planner.search.scope import Scope
from tests.support.offline import NOW, ago, cluster_of, decision, pending, put, terminating, victims
from tests.unit.test_damage import HOUR, job, loss, nodes, replica, running

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

DAY = 24 * HOUR
GROUP = {"labels": {GROUP_LABEL: "x"}}
DO_NOT_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
JOBSET = {"labels": {"jobset.sigs.k8s.io/jobset-name": "x"}}
PYTORCH = {"labels": {"training.kubeflow.org/job-name": "x"}}


def with_urgent(count, *manifests):
    return cluster_of(*nodes(count), *manifests, pending("urgent", 6, 4))


def owned(manifest, owner):
    kind, _, name = owner.partition("/")
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def burst(cluster, count, cpu=4):
    """Each pod has a shape of its own, so that none shares a group's cost with another."""
    put(cluster, *(pending(f"u{n}", 6, cpu, requests={"memory": f"{n + 1}Mi"}) for n in range(count)))
    draft = Draft(cluster, NOW)
    return [decision(cluster, f"u{n}", draft) for n in range(count)]


def stop_record(age):
    victim = {"namespace": "default", "name": "gone", "uid": "gone", "owner": "Other/x", "job": "Group/x"}
    return {
        "kind": "Preemption",
        "metadata": {"name": "r"},
        "spec": {"preemptor": victim | {"owner": "Pod/p"}, "plannedAt": ago(age), "victims": [victim]},
        "status": {"outcome": "Bound", "evicted": ["gone"]},
    }


@pytest.mark.parametrize("other", ["pending", "terminating", "just replaced"])
@pytest.mark.parametrize(
    ("marks", "owner"),
    [(JOBSET, "Job/train"), (PYTORCH | {"annotations": DO_NOT_EVICT}, "PyTorchJob/x"), (GROUP, "Trainer/x")],
    ids=["JobSet without retries", "marked PyTorchJob", "plain gang"],
)
def test_another_members_trouble_does_not_make_a_three_day_job_cheap(marks, owner, other):
    second = {
        "pending": owned(pending("m1", 1, 4, **marks), owner),
        "terminating": terminating(running("m1", 1, 1, "n2", 0, owner, **marks)),
        "just replaced": running("m1", 1, 1, "n2", 0, owner, **marks),
    }[other]
    pods = running("m0", 1, 4, "n0", 3 * DAY, owner, **marks), running("lone", 1, 4, "n1", 120)
    cluster = with_urgent(3, *pods, second, running("high", 9, 3, "n2"), job(backoffLimit=0))
    assert victims(decision(cluster)) == ["lone"]
    assert loss(cluster, "m0")[0][::2] == (72, owner == "Job/train")


@pytest.mark.parametrize(("precious", "second"), [("", "m1"), ("marked", "lone"), ("Job", "lone")])
def test_a_group_that_a_plan_stops_is_cheap_but_for_its_marks_and_its_jobs(precious, second):
    notes = DO_NOT_EVICT if precious == "marked" else {}
    owner = "Job/train" if precious == "Job" else "Trainer"
    members = (
        running("m0", 1, 4, "n0", HOUR, **GROUP),
        running("m1", 1, 4, "n1", HOUR, owner, annotations=notes, **GROUP),
    )
    cluster = with_urgent(3, *members, running("lone", 1, 4, "n2", 600), job(backoffLimit=0))
    put(cluster, pending("first", 6, 4, nodeSelector={"kubernetes.io/hostname": "n0"}))
    draft = Draft(cluster, NOW)
    first = decision(cluster, "first", draft)
    assert (victims(first), first.lost_work) == (["m0"], 2)
    assert victims(decision(cluster, draft=draft)) == [second]
    put(cluster, terminating(members[0]))
    assert victims(decision(cluster, draft=Draft(cluster, NOW, [first]))) == [second]


@pytest.mark.parametrize(
    ("stopped_ago", "youngest", "victim", "recorded"),
    [(36, HOUR, "m0", 0), (360, HOUR, "lone", 0.2), (36, 0, "lone", 0.02)],
    ids=["just now", "it runs on", "it has started again"],
)
def test_a_recorded_stop_makes_a_group_cheap_only_while_it_restarts(stopped_ago, youngest, victim, recorded):
    members = running("m0", 1, 4, "n0", HOUR, **GROUP), running("m1", 1, 4, "n1", youngest, **GROUP)
    cluster = with_urgent(3, *members, running("lone", 1, 4, "n2", 600), stop_record(stopped_ago))
    assert victims(decision(cluster)) == [victim]
    assert loss(cluster, "m0") == [(recorded, "Group/x", False)]


def test_pods_that_wait_together_do_not_share_the_cost_of_a_last_resort():
    members = [running(f"m{n}", 1, 4, f"n{n}", HOUR, annotations=DO_NOT_EVICT, **GROUP) for n in range(3)]
    waiting = [pending(f"urgent-{n}", 6, 4) for n in range(2)]
    assert victims(decision(with_urgent(4, *members, *waiting, running("lone", 1, 4, "n3", 300 * HOUR)))) == [
        "lone"
    ]


def test_one_members_checkpoint_saves_the_gangs_work():
    saved = running("m0", 1, 4, "n0", DAY, annotations={CHECKPOINTED_AT: ago(HOUR)}, **GROUP)
    assert loss(with_urgent(2, saved, running("m1", 1, 4, "n1", DAY, **GROUP)), "m1") == [
        (2, "Group/x", False)
    ]


def test_a_job_that_kueue_admitted_is_lost_whole_until_kueue_suspends_it():
    marks = {"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": "w"}}
    admitted = [running(f"j{n}", 1, 4, f"n{n}", 10 * HOUR, "Job/train", **marks) for n in range(3)]
    cluster = with_urgent(4, *admitted, running("lone", 1, 4, "n3", 15 * HOUR), job(parallelism=3))
    assert victims(decision(cluster)) == ["lone"]
    assert loss(cluster, "j0", "j1") == [(30, "Workload/w", False), (0, "Workload/w", False)]
    plan = decision(put(cluster, job(parallelism=3, suspend=True)))
    assert (victims(plan), plan.lost_work) == (["j0"], 0)


def test_a_spark_driver_under_volcano_is_a_leader_while_an_executor_terminates():
    def spark(name, role, on, cpu=4):
        labels, notes = {"spark-app-selector": "x", "spark-role": role}, {"scheduling.k8s.io/group-name": "g"}
        return running(name, 1, cpu, on, HOUR, f"Of/{role}", labels=labels, annotations=notes)

    leaving = terminating(spark("leaving", "executor", "n2", 1)), running("high", 9, 3, "n2")
    cluster = with_urgent(3, spark("driver", "driver", "n0"), spark("executor", "executor", "n1"), *leaving)
    plan = decision(cluster)
    assert (victims(plan), plan.lost_work) == (["executor"], 1)
    assert loss(cluster, "driver") == [(2.25, "Spark/x", True)]


def ray(name, on, replica="", role="worker", priority=1, age=HOUR, **options):
    labels = {"ray.io/cluster": "x", "ray.io/node-type": role}
    labels |= {"ray.io/worker-group-replica-name": replica} if replica else {}
    return running(name, priority, 4, on, age, "RayCluster/x", labels=labels, **options)


def test_a_ray_replica_of_four_hosts_is_lost_whole_and_with_its_head():
    hosts = [ray(f"host-{n}", f"n{n}", "a") for n in range(4)]
    cluster = with_urgent(6, *hosts, ray("head", "n4", role="head"), running("lone", 1, 4, "n5", 3 * HOUR))
    assert victims(decision(cluster)) == ["lone"]
    assert loss(cluster, "host-0", "head") == [(4, "RayReplica/a", False), (1, "RayCluster/x", False)]
    assert loss(cluster, "head", "host-0") == [(5, "RayCluster/x", False), (0, "RayReplica/a", False)]


def test_a_gang_is_never_its_own_victim():
    pods = running("worker", 1, 4, "n0", **PYTORCH), running("stranger", 2, 4, "n1", DAY)
    cluster = cluster_of(*nodes(2), *pods, pending("urgent", 6, 4, **PYTORCH))
    assert victims(decision(cluster)) == ["stranger"]
    cluster.nodes.drop("n1")
    assert decision(cluster).reason is Reason.OwnGroup


def test_a_ray_replica_does_not_evict_its_head_or_another_replica():
    labels = ray("", "", "b")["metadata"]["labels"]
    cluster = cluster_of(*nodes(2), ray("head", "n0", role="head"), ray("host", "n1", "a"))
    urgent = put(cluster, pending("urgent", 6, 4, labels=labels)).pods["default/urgent"]
    assert choose(Draft(cluster, NOW), urgent, Scope()).reason is Reason.OwnGroup


@pytest.mark.parametrize("priority", [3, 9])
@pytest.mark.parametrize("runs", [True, False])
def test_a_group_ranks_with_its_highest_member_but_stays_within_reach(priority, runs):
    launcher = running("launcher", 0, 4, "n0", priorityClassName="", **PYTORCH)
    worker = (
        running("worker", priority, 1, "n2", **PYTORCH) if runs else pending("worker", priority, 9, **PYTORCH)
    )
    low = replica("low", "n1", DAY)
    cluster = with_urgent(3, launcher, worker, low, running("high", 9, 3, "n2"))
    assert victims(decision(cluster)) == ["low"]
    cluster.nodes.drop("n1")
    assert victims(decision(cluster)) == ["launcher"]


def test_a_follower_keeps_its_own_rank():
    pods = ray("head", "n0", role="head", priority=9), ray("worker", "n1"), running("middle", 2, 4, "n2")
    assert victims(decision(with_urgent(3, *pods))) == ["worker"]


def test_an_elastic_job_gives_up_members_only_down_to_its_minimum():
    marks = GROUP | {"annotations": {GROUP_MIN: "2"}}
    workers = [running(f"w{n}", 1, 4, f"n{n}", HOUR, **marks) for n in range(4)]
    cluster = cluster_of(*nodes(5), *workers, running("lone", 1, 4, "n4", 1.5 * HOUR))
    assert [(victims(each), each.lost_work) for each in burst(cluster, 3)] == [
        (["w0"], 1),
        (["w1"], 1),
        (["lone"], 1.5),
    ]
    assert loss(cluster, "w0", "w1", "w2") == [(1, "", False), (1, "", False), (2, "Group/x", False)]


def fails_its_run(kind):
    if kind == "Workflow":
        return running("step", 1, 4, "n0", HOUR, "Workflow/x")
    if kind == "SparkApplication":
        labels = {"spark-app-selector": "x", "spark-role": "driver"}
        return running("step", 1, 4, "n0", HOUR, "SparkApplication/x", labels=labels)
    head = ray("step", "n0", role="head")
    head["spec"]["containers"][0]["env"] = [
        {"name": "RAY_USAGE_STATS_EXTRA_TAGS", "value": "kuberay_crd=RayJob"}
    ]
    return head


@pytest.mark.parametrize(
    ("kind", "name"),
    [("Workflow", "Workflow/x"), ("SparkApplication", "Spark/x"), ("RayJob", "RayCluster/x")],
)
def test_an_owner_that_fails_with_its_pod_is_priced_like_a_job_that_fails(kind, name):
    cluster = with_urgent(2, fails_its_run(kind), running("restartable", 1, 4, "n1", 2 * DAY))
    assert victims(decision(cluster)) == ["restartable"]
    assert loss(cluster, "step") == [(1, name, True)]


def service(name, places, cpu=4, owner="ReplicaSet", priority=1, **options):
    return [
        running(f"{name}-{index}", priority, cpu, f"n{place}", HOUR, f"{owner}/{name}", **options)
        for index, place in enumerate(places)
    ]


@pytest.mark.parametrize("owner", ["ReplicaSet", "StatefulSet"])
def test_a_services_only_replica_is_spared_beside_a_service_of_three(owner):
    cluster = with_urgent(4, *service("only", [0], owner=owner), *service("three", [1, 2, 3], owner=owner))
    assert victims(decision(cluster)) == ["three-0"]


def test_a_last_replica_is_a_last_resort_within_its_priority_only():
    failing = running("failing", 1, 4, "n1", 3 * DAY, "Job/train")
    cluster = with_urgent(
        3, *service("only", [0]), failing, running("higher", 2, 4, "n2"), job(backoffLimit=0)
    )
    assert victims(decision(cluster)) == ["failing"]
    cluster.nodes.drop("n1")
    assert victims(decision(cluster)) == ["only-0"]


@pytest.mark.parametrize("state", ["unready", "terminating"])
def test_only_ready_replicas_that_stay_keep_a_service_up(state):
    last, other = service("web", [0, 1], cpu=2)
    if state == "unready":
        other["status"]["conditions"][0]["status"] = "False"
    else:
        terminating(other)
    others = running("filler", 1, 2, "n0"), running("high", 9, 2, "n1"), running("old", 1, 4, "n2", DAY)
    assert victims(decision(with_urgent(3, last, other, *others))) == ["old"]


def test_one_plan_does_not_take_all_of_a_service_however_many_nodes_look_cheaper():
    count = 2 * NODE_LIMIT
    pairs = [pod for n in range(count) for pod in service(f"pair{n}", [n, n], cpu=2)]
    cluster = with_urgent(count + 1, *pairs, running("old", 1, 4, f"n{count}", DAY))
    assert victims(decision(cluster)) == ["old"]


def test_a_burst_of_plans_does_not_take_all_of_a_service():
    cluster = cluster_of(*nodes(4), *service("web", [0, 1, 2]), running("old", 1, 4, "n3", DAY))
    assert list(map(victims, burst(cluster, 4))) == [["web-0"], ["web-1"], ["old"], ["web-2"]]


def test_a_burst_takes_the_same_share_of_each_service():
    cluster = cluster_of(*nodes(30), *service("large", range(20)), *service("small", range(20, 30)))
    taken = [name.partition("-")[0] for plan in burst(cluster, 9) for name in victims(plan)]
    assert (taken.count("large"), taken.count("small")) == (6, 3)


def test_replicas_that_are_pending_already_count_against_their_service():
    cluster = with_urgent(9, *service("hurt", range(5)), *service("whole", range(5, 9)))
    assert victims(decision(cluster)) == ["hurt-0"]
    assert victims(decision(put(cluster, owned(pending("again", 1, 4), "ReplicaSet/hurt")))) == ["whole-0"]


def test_a_replica_that_fits_elsewhere_costs_no_share_of_its_service():
    pinned = service("large", range(2, 9), nodeSelector={"pool": "none"})
    spare = nodes(10, taints=[{"key": "spare", "effect": "NoSchedule"}])[9]
    small = service("small", [0, 1], tolerations=[{"operator": "Exists"}])
    assert victims(decision(with_urgent(9, *small, *pinned))) == ["large-0"]
    assert victims(decision(with_urgent(9, *small, *pinned, spare))) == ["small-0"]
