"""What an eviction costs, as its owner counts it."""

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.model.pod_wire import CHECKPOINTED_AT
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.draft import Draft
from priority_operator.sandbox.objects import eviction_policy, node
from tests.support import offline
from tests.support.offline import NOW, ago, cluster_of, decision, pending, put, victims

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

HOUR, GPU = 3600, "example.com/gpu"


def running(name, priority, cpu, on, age=60, owner="Trainer", **options):
    """By default it is no replica of a service, and its owner makes it again."""
    return offline.running(name, priority, cpu, on, age, owner, **options)


def loss(cluster, *names):
    rows = [cluster.running.rows[f"default/{name}"] for name in names]
    draft = Draft(cluster, NOW)
    found = losses(draft).victims(rows)
    return [(round(each.lost_work, 3), each.job, each.fails_job) for each in found]


def nodes(count, **options):
    return [node(f"n{index}", **options) for index in range(count)]


def replica(name, on, age, start_up=20, **options):
    manifest = running(name, 1, 4, on, age, "ReplicaSet", **options)
    manifest["status"]["conditions"][0]["lastTransitionTime"] = ago(age - start_up)
    return manifest


def job(name="train", status=None, **spec):
    return {
        "kind": "Job",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
        "status": status or {},
    }


def test_a_month_old_replica_goes_before_a_five_hour_old_job():
    web = [replica(f"web-{n}", f"n{n}", 720 * HOUR, start_up=36) for n in range(2)]
    batch = running("batch", 1, 4, "n2", 5 * HOUR, "Job/train")
    plan = decision(cluster_of(*nodes(3), *web, batch, job(), pending("urgent", 6, 4)))
    assert (victims(plan), plan.lost_work) == (["web-0"], pytest.approx(0.01))


def test_a_replica_that_is_starting_or_has_flapped_loses_no_more_than_an_hour():
    starting, flapped = (
        replica("starting", "n0", 360, ready=False),
        replica("flapped", "n1", 99 * HOUR, 98 * HOUR),
    )
    assert loss(cluster_of(*nodes(2), starting, flapped), "starting", "flapped") == [
        (0.1, "", False),
        (1, "", False),
    ]


@pytest.mark.parametrize(
    ("written", "hours", "malformed"),
    [
        (ago(HOUR), 1, False),
        (ago(HOUR).replace("Z", "+00:00"), 1, False),
        (ago(-HOUR), 0, False),
        (ago(99 * HOUR), 10, False),
    ]
    + [(text, 10, True) for text in ("yesterday", "2027-01-15", "2027-01-15T07:00:00", "1799996400")],
)
def test_work_counts_from_the_last_checkpoint(written, hours, malformed):
    cluster = cluster_of(
        *nodes(1), running("pod", 1, 4, "n0", 10 * HOUR, annotations={CHECKPOINTED_AT: written})
    )
    assert loss(cluster, "pod") == [(hours, "", False)]
    assert cluster.pods["default/pod"].template.lifecycle.malformed == [CHECKPOINTED_AT] * malformed


def test_a_victim_keeps_its_age_when_the_scheduler_overwrites_its_status():
    pod = running("pod", 1, 4, "n0", HOUR)
    marked = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    overwritten = pod | {"status": {"phase": "Pending", "conditions": [marked]}}
    assert loss(put(cluster_of(*nodes(1), pod), overwritten), "pod") == [(1, "", False)]


def test_a_device_is_a_share_of_the_nodes_that_have_any():
    pod = running("pod", 1, "10m", "gpu", HOUR, requests={GPU: "2"})
    assert loss(cluster_of(*nodes(9), node("gpu", resources={GPU: "8"}), pod), "pod") == [(0.25, "", False)]


def test_of_two_like_pods_the_one_that_stops_sooner_goes():
    slow = running("slow", 1, 4, "n0", 60, terminationGracePeriodSeconds=HOUR)
    cluster = cluster_of(*nodes(2), slow, running("quick", 1, 4, "n1", 600), pending("urgent", 6, 4))
    assert victims(decision(cluster)) == ["quick"]


def test_the_wait_is_paid_once_however_many_victims_are_slow():
    slow = [running(f"slow-{n}", 1, 1, "n0", 60, terminationGracePeriodSeconds=360) for n in range(4)]
    cluster = cluster_of(*nodes(2), *slow, running("old", 1, 4, "n1", 3 * HOUR), pending("urgent", 6, 4))
    assert len(decision(cluster).victims) == 4


def test_a_small_pod_does_not_wait_minutes_to_save_minutes_of_work():
    slow = running("slow", 1, 4, "n0", 10, terminationGracePeriodSeconds=120)
    cluster = cluster_of(*nodes(2), slow, running("quick", 1, 4, "n1", 600), pending("urgent", 6, "100m"))
    assert victims(decision(cluster)) == ["quick"]


def test_a_member_loses_the_work_of_all_once():
    marks = {"labels": {GROUP_LABEL: "x"}}
    members = [running(f"m{n}", 1, 4, f"n{n}", (2 + n) * HOUR, **marks) for n in range(3)]
    elsewhere = running("stranger", 1, 4, "n3", 9 * HOUR, namespace="other", **marks)
    name = "Group/x"
    assert loss(cluster_of(*nodes(4), *members, elsewhere), "m2", "m0") == [
        (9, name, False),
        (0, name, False),
    ]


@pytest.mark.parametrize(
    "marks",
    [
        {"labels": {GROUP_LABEL: "none", "training.kubeflow.org/job-name": "elastic"}},
        {"annotations": {"scheduling.k8s.io/group-name": "podgroup-0b7b1f0c-6f1e-4c58-9a57-0d6c1f2e3a4b"}},
    ],
    ids=["opted out", "Volcano's own"],
)
def test_some_marks_make_no_group(marks):
    members = [running(f"m{n}", 1, 4, f"n{n}", HOUR, **marks) for n in range(2)]
    assert loss(cluster_of(*nodes(2), *members), "m0") == [(1, "", False)]


def test_pods_that_wait_together_share_the_cost_of_one_gang():
    members = [running(f"m{n}", 1, 4, f"n{n}", HOUR, labels={GROUP_LABEL: "x"}) for n in range(3)]
    cluster = cluster_of(
        *nodes(4), *members, running("lone", 1, 4, "n3", 2 * HOUR), pending("urgent-0", 6, 4)
    )
    assert victims(decision(cluster, "urgent-0")) == ["lone"]
    put(cluster, *(pending(f"urgent-{n}", 6, 4) for n in range(3)))
    draft = Draft(cluster, NOW)
    plans = [decision(cluster, f"urgent-{n}", draft) for n in range(3)]
    assert [(victims(each), each.lost_work) for each in plans] == [(["m0"], 3), (["m1"], 0), (["m2"], 0)]


@pytest.mark.parametrize(
    ("app", "role", "leader", "name"),
    [
        ("ray.io/cluster", "ray.io/node-type", "head", "RayCluster/x"),
        ("spark-app-selector", "spark-role", "driver", "Spark/x"),
    ],
)
def test_a_small_leader_is_spared_for_its_followers_sake(app, role, leader, name):
    head = running("head", 1, 1, "n0", HOUR, "App/x", labels={app: "x", role: leader})
    workers = [running(f"w{n}", 1, 4, f"n{n}", HOUR, labels={app: "x", role: "worker"}) for n in (1, 2)]
    cluster = cluster_of(
        *nodes(3), head, *workers, running("lone", 1, 3, "n0", HOUR), pending("urgent", 6, 1)
    )
    assert victims(decision(cluster)) == ["lone"]
    lost = [each[:2] for each in loss(cluster, "w1", "head", "w2")]
    assert lost == [(1, ""), (1.25, name), (0, name)]


@pytest.mark.parametrize("how", ["protected", "outranks"])
def test_a_group_with_a_member_out_of_reach_is_a_last_resort_but_not_immune(how):
    labels = {GROUP_LABEL: "x"}
    boss = running("boss", 9 if how == "outranks" else 1, 4, "n2", labels=labels | {"role": how})
    keep = eviction_policy(
        "keep", podSelector={"matchLabels": {"role": "protected"}}, asVictim={"protected": True}
    )
    pods = running("member", 1, 4, "n0", labels=labels), running("lone", 1, 4, "n1", HOUR)
    cluster = cluster_of(*nodes(3), boss, keep, *pods, pending("urgent", 6, 4))
    assert victims(decision(cluster)) == ["lone"]
    cluster.nodes.drop("n1")
    assert victims(decision(cluster)) == ["member"]


def rule(action, **match):
    return {"podFailurePolicy": {"rules": [{"action": action, **match}]}}


DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


@pytest.mark.parametrize(
    ("manifest", "fails"),
    [
        (job(backoffLimit=0), True),
        (job(backoffLimit=6, status={"failed": 6}), True),
        (job(backoffLimit=6, status={"failed": 5}), False),
        (job(backoffLimit=0, **rule("Ignore", **DISRUPTED)), False),
        (job(backoffLimit=0, **rule("Ignore", onExitCodes={"operator": "In", "values": [137, 143]})), False),
        (job(backoffLimit=0, **rule("Ignore", onExitCodes={"operator": "In", "values": [143]})), True),
        (job(**rule("FailJob", **DISRUPTED)), True),
        (job(**rule("FailJob", onExitCodes={"operator": "NotIn", "values": [42]})), True),
        (job(**rule("FailJob", onExitCodes={"operator": "In", "values": [42]})), False),
        (job(backoffLimitPerIndex=1), True),
        (job(backoffLimitPerIndex=2), False),
    ],
)
def test_a_job_that_would_fail_is_spared(manifest, fails):
    notes = {"batch.kubernetes.io/job-index-failure-count": "1"}
    pods = [
        running(f"j{n}", 1, "10m", "a", 10 * HOUR, "Job/train", requests={GPU: "1"}, annotations=notes)
        for n in range(8)
    ]
    other = running("restartable", 1, "10m", "a", 6 * HOUR, requests={GPU: "2"})
    cluster = cluster_of(
        node("a", resources={GPU: "10"}),
        *pods,
        other,
        job(),
        pending("urgent", 6, "10m", requests={GPU: "1"}),
    )
    assert victims(decision(cluster)) == ["j0"]
    assert victims(decision(put(cluster, manifest))) == ["restartable" if fails else "j0"]
    assert loss(cluster, "j0") == [(8, "Job/train", True) if fails else (1, "", False)]


def test_no_plan_takes_more_of_a_job_than_it_survives_while_there_is_another_way():
    pods = [running(f"j{n}", 1, 1, "n0", 60, "Job/train") for n in range(4)]
    cluster = cluster_of(*nodes(2), *pods, running("old", 1, 4, "n1", HOUR), job(backoffLimit=2))
    put(cluster, pending("urgent", 6, 2), pending("second", 6, 1))
    draft = Draft(cluster, NOW)
    assert [victims(decision(cluster, name, draft)) for name in ("urgent", "second")] == [
        ["j0", "j1"],
        ["old"],
    ]


def test_the_youngest_is_not_the_victim_every_time():
    def record(age):
        victim = {
            "namespace": "default",
            "name": "x",
            "uid": "x",
            "owner": "Trainer/young",
            "lostWork": 1,
        }
        spec = {"preemptor": victim | {"owner": "Pod/p"}, "plannedAt": ago(age), "victims": [victim]}
        return {
            "kind": "Preemption",
            "metadata": {"name": "r"},
            "spec": spec,
            "status": {"outcome": "Bound", "evicted": ["x"]},
        }

    pods = running("young", 1, 4, "n0", 60, "Trainer/young"), running("older", 1, 4, "n1", 1800)
    cluster = cluster_of(*nodes(2), *pods, pending("urgent", 6, 4))
    assert victims(decision(put(cluster, record(23 * HOUR)))) == ["older"]
    assert victims(decision(put(cluster, record(25 * HOUR)))) == ["young"]


@pytest.mark.parametrize("written", ["eight", "0", "-1", "1.5", "٣", "9" * 5000])
def test_a_malformed_size_is_ignored(written):
    marks = {"labels": {GROUP_LABEL: "x"}, "annotations": {GROUP_SIZE: written}}
    cluster = cluster_of(*nodes(1), running("low", 1, 4, "n0"), pending("urgent", 6, 4, **marks))
    assert cluster.pods["default/urgent"].template.lifecycle.malformed == [GROUP_SIZE]
    assert victims(decision(cluster)) == ["low"]
