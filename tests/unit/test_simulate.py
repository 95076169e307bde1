"""`kubectl priority simulate` on snapshots. It runs in this process, which saves its start each time."""

import json
import os
import pty
import random
import subprocess
from functools import partial

import pytest
import yaml
from typer.testing import CliRunner

from priority_operator.analysis.inputs.kubectl_apply import LAST_APPLIED
from priority_operator.cli.plugin import node_losses
from priority_operator.cli.plugin.main import app
from priority_operator.cli.plugin.options import Failure
from priority_operator.sandbox import objects
from priority_operator.sandbox.objects import eviction_policy, node, priority_class
from tests.support.offline import pdb, pending, running
from tests.support.plugin import BIN, for_class, quota, write_snapshot

ZONE = "topology.kubernetes.io/zone"
CAREFUL = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


@pytest.fixture
def snapshot(tmp_path):
    return partial(write_snapshot, tmp_path)


def told(*arguments, exits=0, apply=None):
    text = apply if isinstance(apply, str | None) else yaml.safe_dump_all(apply)
    arguments = ["simulate", *map(str, arguments), *(() if apply is None else ("-f", "-"))]
    result = CliRunner().invoke(app, arguments, text, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    assert "-o" in arguments or max(map(len, result.stdout.splitlines())) <= 80
    return result.stdout if "-o" in arguments else " ".join(result.stdout.split())


def forecast(*arguments, **options):
    """Each workload and pod by its bare name."""
    found = json.loads(told(*arguments, "-o", "json", **options))
    workloads = {each["workload"].rpartition("/")[2]: each for each in found["workloads"]}
    return workloads, {each["pod"].partition("/")[2]: each for each in found["pods"]}


def verdicts(*arguments, **options):
    return {name: each["verdict"] for name, each in forecast(*arguments, **options)[0].items()}


def deployment(name, class_name, cpu, replicas=1, kind="Deployment", strategy=None, **options):
    manifest = objects.workload(
        kind, objects.pod(name, class_name, cpu, namespace="default", **options), replicas
    )
    manifest["spec"] |= {"strategy": strategy} if strategy else {}
    return manifest


def app_on(name, class_name, cpu, nodes, kind="Deployment", strategy=None, job=None, **options):
    """A workload with a pod on each of these nodes."""
    labels, owner = {"app": name}, {"kind": kind, "name": name, "controller": True}
    if kind == "Deployment":
        labels, owner = (
            labels | {"pod-template-hash": "x"},
            owner | {"kind": "ReplicaSet", "name": f"{name}-x"},
        )
    admitted = {"priorityClassName": class_name} | (
        {"preemptionPolicy": "Never"} if class_name[0] in "mn" else {}
    )
    pods = [
        running(f"{name}-{index}", int(class_name[1:]), cpu, on, labels=labels, **admitted | options)
        for index, on in enumerate(nodes)
    ]
    for each in pods:
        each["metadata"] |= {"ownerReferences": [owner], "generateName": f"{owner['name']}-"}
    if kind == "Job":
        return [objects.job(objects.pod(name, class_name, cpu, namespace="default"), **job), *pods]
    return [deployment(name, class_name, cpu, len(nodes), kind, strategy, **options), *pods]


def zones(*cpus):
    return [node(name, cpu, {ZONE: name}) for name, cpu in zip("abc", cpus, strict=False)]


def test_it_follows_replacements_to_the_end_and_answers_first(snapshot):
    source = snapshot(
        *zones(4, 4, 1),
        *(*app_on("prod", "m9", 3, "a"), running("bare", 1, 1, "a", owner=None), pending("huge", 5, 64)),
        *(*app_on("small", "p1", 1, "b"), *app_on("large", "p1", 2, "b"), *app_on("kept", "p9", 1, "b")),
    )
    _, pods = forecast("--lose-zone", "a", source, exits=1)
    assert {
        name: (each["outcome"], each.get("node"), each.get("evictedBy")) for name, each in pods.items()
    } == {
        "prod-0": ("Moved", "b", None),
        "bare": ("Lost", None, None),
        "small-0": ("Moved", "c", None),
        "large-0": ("Pending", None, "Operator"),
    }
    assert pods["small-0"]["move"] == "ReplacementFirst"  # it is a service's last replica
    text = told("--lose-node", "a", source, exits=1)
    assert text.startswith("No: 2 workloads would be left short of pods. 1 pod would be evicted")
    assert "1 pod would be moved" in text
    assert "default/Deployment/prod 9 survives 1 of 1" in text
    assert "large-0" not in text
    assert "default/large-0 Pending b" in told("--lose-node", "a", "--pods", source, exits=1)
    assert told("--lose-node", "a", "--min-priority", 9, source).startswith(
        "Yes: every workload of priority 9"
    )
    with pytest.raises(Failure, match="the zones are: a, b, c"):
        told("--lose-zone", "north", source)
    each_node = json.loads(told("--each-node", "--min-priority", 9, source, "-o", "json"))["nodes"]
    assert [(each["node"], each["evicted"]) for each in each_node] == [("a", 1), ("b", 0), ("c", 0)]
    assert each_node[0]["moves"][1] == 1
    assert told("--each-node", source, exits=1).startswith("No: for 2 of 3 nodes")


def test_a_lost_zone_still_counts_for_spread_and_anti_affinity(snapshot):
    own = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    spread = [own | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    source = snapshot(*zones(4, 4, 4), *app_on("web", "m9", 1, "abc", topologySpreadConstraints=spread))
    workloads, pods = forecast("--lose-zone", "a", source, exits=1)
    assert (pods["web-0"]["outcome"], workloads["web"]["running"]) == ("Pending", [2, 2])
    assert "topology spread" in workloads["web"]["why"]
    told("--lose-zone", "a", "--delete-nodes", source)

    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
    source = snapshot(*zones(4), node("twin", 4, {ZONE: "a"}), *app_on("web", "m9", 1, "a", affinity=apart))
    assert "anti-affinity" in told("--lose-node", "a", source, exits=1)


def test_what_is_not_replaced_on_an_unreachable_node(snapshot):
    ignores = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    slow = [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 3600}]
    source = snapshot(
        *zones(16, 16),
        *app_on("db", "p1", 1, "a", "StatefulSet"),
        *app_on("agent", "p1", 1, "ab", "DaemonSet"),
        *app_on("tough", "p1", 1, "a", tolerations=[{"operator": "Exists"}]),
        *app_on("slow", "p1", 1, "a", tolerations=slow),
        *app_on("frail", "p1", 1, "ab", "Job", job={"backoffLimit": 0}),
        *app_on("retries", "p1", 1, "ab", "Job", job={}),
        *app_on("careful", "p1", 1, "a", "Job", job={"podFailurePolicy": ignores}),
        *app_on("foreign", "p1", 1, "a", schedulerName="volcano"),
        *app_on("pinned", "p1", 1, "a", nodeName="a"),
        *app_on("unread", "p1", 1, "a", "Job", job={})[1:],
    )
    always = {
        "frail": "fails",
        "retries": "survives",
        "foreign": "unsure",
        "pinned": "unsure",
        "unread": "unsure",
    }
    workloads = forecast("--lose-node", "a", source, exits=1)[0]
    stuck = dict.fromkeys(("db", "tough", "careful"), "fails") | {"slow": "delayed"}
    assert {name: each["verdict"] for name, each in workloads.items()} == always | stuck
    assert workloads["frail"]["running"] == [0, 0]
    assert verdicts("--lose-node", "a", "--delete-nodes", source, exits=1) == always | dict.fromkeys(
        stuck, "survives"
    )


@pytest.mark.parametrize(
    ("terms", "outcome", "exits"),
    [
        ({"clusterBudget": {"maxEvictions": 1, "per": "10m"}}, "delayed by 20m", 1),
        ({"budget": {"maxEvictions": 2, "per": "1h"}}, "delayed by 60m", 1),
        ({"budget": {"maxEvictions": 0}}, "fails", 1),
        ({"asPreemptor": {"waitFor": "5m"}}, "survives after 5m", 0),
    ],
)
def test_a_budget_that_runs_out_is_a_delay(snapshot, terms, outcome, exits):
    pods = (*app_on("prod", "m9", 1, "aaa"), *app_on("dev", "p1", 1, "bbb"))
    source = snapshot(*zones(3, 3), *pods, eviction_policy("cap", **terms))
    assert f"prod 9 {outcome}" in told("--lose-zone", "a", "--min-priority", 9, source, exits=exits)


def test_a_pod_on_a_lost_node_holds_its_quota_for_minutes(snapshot):
    source = snapshot(*zones(4, 4), *app_on("web", "p1", 1, "ab"), quota("default", {"pods": 2}))
    assert "web 1 delayed by 6m" in told("--lose-node", "a", source, exits=1)
    told("--lose-node", "a", "--delete-nodes", source)


def test_a_failing_job_may_give_up_its_room_too_late_to_spare_a_victim(snapshot):
    job, web = app_on("job", "p9", 1, "ac", "Job", job={"backoffLimit": 0}), app_on("web", "p5", 1, "a")
    source = snapshot(*zones(2, 1, 1), *job, *web, *app_on("agent", "p1", 1, "b", nodeSelector={ZONE: "b"}))
    assert verdicts("--lose-node", "a", source, exits=1) == {
        "job": "fails",
        "web": "survives",
        "agent": "unsure",
    }


def test_the_scheduler_may_preempt_while_a_rollouts_old_pod_stops(snapshot):
    web = app_on("web", "p5", 1, "aa", strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
    source = snapshot(node("a", 3), *web, *app_on("dev", "p1", 1, "a"))
    assert forecast(source, apply=[with_new_image(web[0])])[0]["dev"]["evicted"] == [0, 1]


def test_of_victims_that_cost_the_same_either_may_go(snapshot):
    source = snapshot(
        node("a", 2), priority_class("m9", 9, True), *app_on("x", "p1", 1, "a"), *app_on("y", "p1", 1, "a")
    )
    found = verdicts(source, apply=[deployment("web", "m9", 1)], exits=1)
    assert found == {"web": "survives", "x": "unsure", "y": "unsure"}
    assert told(source, apply=[deployment("web", "m9", 1)], exits=1).startswith("No: at least one of 2")


def test_where_a_tie_decides_it_is_unsure(snapshot):
    source = snapshot(*zones(3, 2, 1), *app_on("large", "p1", 2, "a"), *app_on("small", "p1", 1, "a"))
    workloads, _ = forecast("--lose-node", "a", source, exits=1)
    assert (workloads["large"]["verdict"], workloads["large"]["running"]) == ("unsure", [0, 1])
    assert workloads["small"]["verdict"] == "survives"
    assert told("--lose-node", "a", source, exits=1).startswith("Unsure:")


def test_without_an_operator_nobody_preempts_for_a_managed_class(snapshot):
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "priority-operator"},
    }
    source = snapshot(*zones(1, 1), *app_on("prod", "m9", 1, "a"), *app_on("dev", "p1", 1, "b"), lease)
    assert "No operator is running" in told("--lose-node", "a", "--min-priority", 9, source, exits=1)


def with_new_image(manifest):
    return json.loads(json.dumps(manifest).replace("pause:3.10", "pause:4"))


@pytest.mark.parametrize(
    ("strategy", "victims"), [(None, {"dev-0"}), (CAREFUL, {"dev-0"}), ({"type": "Recreate"}, set())]
)
def test_a_rollout_on_a_full_node_evicts_for_its_surge(snapshot, strategy, victims):
    web = app_on("web", "m9", 1, "aaa", strategy=strategy)
    source = snapshot(node("a"), *web, *app_on("dev", "p1", 1, "a"))
    workloads, pods = forecast(source, apply=[with_new_image(web[0])])
    assert {name for name, each in pods.items() if "evictedBy" in each} == victims
    assert workloads["web"]["running"] == [3, 3]
    web[0]["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1000m"
    web[0]["metadata"] |= {"creationTimestamp": "2027-01-01T00:00:00Z", "managedFields": [{"fieldsV1": {}}]}
    assert told(source, apply=[web[0]]) == "Yes: no pod is affected."


def test_a_rollout_stalls_where_its_surge_finds_no_room(snapshot):
    web = app_on("web", "p1", 1, "aaaa", strategy=CAREFUL)
    workloads, _ = forecast(snapshot(node("a"), *web), apply=[with_new_image(web[0])], exits=1)
    assert [workloads["web"][key] for key in ("verdict", "running", "pending")] == ["fails", [4, 4], [1, 1]]


def test_a_file_without_replicas_keeps_those_that_run_unless_kubectl_once_set_them(snapshot):
    web = app_on("web", "p1", 1, "aaaa")
    written = with_new_image(web[0])
    del written["spec"]["replicas"]
    for stored in (web, web[1:]):
        assert forecast(snapshot(node("a", 8), *stored), apply=[written])[0]["web"]["running"] == [4, 4]
    web[0]["metadata"]["annotations"] = {LAST_APPLIED: json.dumps(web[0])}
    assert forecast(snapshot(node("a", 8), *web), apply=[written])[0]["web"]["running"] == [1, 1]


@pytest.mark.parametrize(
    ("spec", "rules", "victims", "why"),
    [
        ({"suspend": True}, [], 0, ""),
        ({"completions": 1}, [], 1, ""),
        ({}, [], 3, ""),
        ({}, [quota("default", {"cpu": 4})], 0, "exceed requests.cpu in ResourceQuota quota"),
        ({}, [quota("default", {"pods": 2}, scopeSelector=for_class("m9"))], 2, "exceed pods"),
        ({}, [quota("default", {"limits.memory": "1Ti"})], 0, "set limits.memory"),
    ],
)
def test_a_job_evicts_only_for_the_pods_that_it_gets(snapshot, spec, rules, victims, why):
    source = snapshot(node("a"), priority_class("m9", 9, True), *app_on("dev", "p1", 1, "aaaa"), *rules)
    job = objects.job(objects.pod("job", "m9"), parallelism=3, **spec)
    workloads, pods = forecast(source, "--min-priority", 9, apply=[job], exits=int(bool(why)))
    assert sum("evictedBy" in each for each in pods.values()) == victims
    assert not why or why in workloads["job"]["why"]


def test_a_gang_evicts_for_all_or_for_none(snapshot):
    marks = {"labels": {"priorityoperator.dev/group": "train"}}
    gang = objects.job(objects.pod("train", "m9", 4, **marks), parallelism=2)
    cluster = (
        *zones(4, 4),
        priority_class("m9", 9, True),
        *app_on("dev", "p1", 4, "a"),
        *app_on("db", "p1", 4, "b"),
    )
    assert verdicts(snapshot(*cluster), apply=[gang], exits=1) == {
        "train": "survives",
        "dev": "fails",
        "db": "fails",
    }
    assert verdicts(snapshot(*cluster, pdb("db", {"app": "db"}, 0)), apply=[gang], exits=1) == {
        "train": "fails"
    }


def test_new_pods_get_a_limit_ranges_defaults(snapshot):
    bare = deployment("web", "", 1)
    del bare["spec"]["template"]["spec"]["containers"][0]["resources"]
    limits = {"limits": [{"type": "Container", "default": {"cpu": 8}}]}
    source = snapshot(node("a"), *app_on("dev", "p1", 1, "a"))
    told(source, apply=[bare])
    defaults = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": limits}
    assert "too little cpu" in told(source, apply=[bare, defaults], exits=1)


def test_it_finds_a_workload_that_an_adopted_class_would_refuse(snapshot):
    source = snapshot(*zones(4, 4), *app_on("web", "p9", 1, "a", preemptionPolicy="PreemptLowerPriority"))
    adopted = [priority_class("p9", 9, managed=True)]
    for flags in ((), ("--lose-node", "a"), ("--each-node",)):
        assert "they set preemptionPolicy" in told(source, *flags, apply=adopted, exits=1)


@pytest.mark.parametrize(("is_managed", "evicted"), [(False, 8), (True, 0)])
def test_it_shows_the_cascade_of_a_new_default(snapshot, is_managed, evicted):
    pods = [running(f"ingester-{index}", 0, 4, "ab"[index % 2], priorityClassName="") for index in range(8)]
    default = priority_class("medium", 1000, is_managed, globalDefault=True)
    _, result = forecast(snapshot(*zones(16, 16), *pods), apply=[default], exits=1)
    assert sum("evictedBy" in each for each in result.values()) == evicted


def test_it_takes_new_workloads_and_policies(snapshot):
    source = snapshot(*zones(4, 4), *app_on("x", "p1", 4, "a"), *app_on("y", "p1", 4, "b"))
    template = objects.pod("agent", "urgent")
    template["spec"]["containers"][0]["resources"] = {"limits": {"cpu": 1}}
    new = [
        objects.workload("DaemonSet", template),
        priority_class("urgent", 9, managed=True),
        eviction_policy("keep", podSelector={"matchLabels": {"app": "x"}}, asVictim={"protected": True}),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "agent"}},
    ]
    _, pods = forecast(source, apply=new, exits=1)
    assert (pods["agent-b"]["outcome"], pods["y-0"]["evictedFor"]) == ("Placed", "default/agent-b")
    assert "protected" in pods["agent-a"]["why"]


WEB = yaml.safe_dump(deployment("web", "", 1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the input is empty"),
        ("# nothing\n---\n", "the input is empty"),
        ("Error: no such chart", "-:1: this is no Kubernetes object"),
        (WEB.replace("Deployment", "deployment"), "no kind deployment in apps/v1; write .* kind: Deployment"),
        (WEB.replace("Deployment", "Thing"), "no kind Thing"),
        (WEB.replace("apps/v1", "apps/v1beta1"), "write apiVersion: apps/v1 "),
        (WEB.replace("requests", "request"), "-:20: there is no field request; write requests"),
        (WEB.replace("replicas: 1", "replicas: '1'"), "not a whole number"),
        (WEB.replace("replicas: 1", "replicas: 999999"), "from 0 to 150,000"),
        (WEB.replace("cpu: '1'", "cpu: 1 core"), "not a quantity"),
        (WEB + WEB, "apiVersion is set twice.*---"),
        (WEB.replace("apps/v1", "argoproj.io/v1alpha1").replace("Deployment", "Rollout"), "the kind Rollout"),
        ("{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet}", "this JobSet is not valid: .* 'metadata'"),
        (
            "\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {}}",
            "-:2: .* no pod template",
        ),
        (yaml.safe_dump(priority_class("a", 2 * 10**9)), "is above 1000000000"),
        (yaml.safe_dump(eviction_policy("a", asVictim={"protect": True})), "asVictim.protect is not valid"),
    ],
    ids=lambda each: each[-20:],
)
def test_input_that_is_not_understood_is_an_error(snapshot, text, cause):
    with pytest.raises(Failure, match=cause):
        told(snapshot(node("a"), *app_on("dev", "p1", 1, "a")), apply=text)


@pytest.mark.parametrize("seed", range(3))
def test_cached_plans_for_many_nodes_give_the_exact_answers(snapshot, monkeypatch, seed):
    """Pods are of one size, so that no tie can change how many go."""
    rng, names = random.Random(seed), [f"n{index}" for index in range(12)]
    places = rng.sample(names * 4, 46)
    apps = [app_on(f"app{n}", name, 1, places[n::5]) for n, name in enumerate(("p1", "p1", "p5", "m7", "n8"))]
    rules = [pdb("a", {"app": "app0"}, 1), eviction_policy("cap", clusterBudget={"maxEvictions": 2})][:seed]
    source = snapshot(*map(node, names), *(each for pods in apps for each in pods), *rules)
    monkeypatch.setattr(node_losses, "WORK_BUDGET", 1)

    def answers():
        found = json.loads(told("--each-node", source, "-o", "json", exits=1))["nodes"]
        return [(each["answer"], each["evicted"], len(each["unplaced"])) for each in found]

    exact = answers()
    monkeypatch.setattr(node_losses, "_CACHE_PLANS_FROM", 0)
    assert answers() == exact
    assert any(evicted for _, evicted, _ in exact)


def test_each_node_shows_a_progress_bar_on_a_terminal_and_forks_with_no_thread_running(snapshot):
    nodes = [node(f"n{index}") for index in range(25)]
    source, (ours, theirs) = snapshot(*nodes, *app_on("web", "p1", 1, ["n0"])), pty.openpty()
    command = [BIN / "kubectl-priority", "simulate", "--each-node", source]
    environment = os.environ | {"TERM": "xterm", "PYTHONWARNINGS": "always", "PYTHON_CPU_COUNT": "2"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", 0) as terminal:
        shown = terminal.read(2**16)
    assert b"100%" in shown
    assert b"multi-threaded" not in shown
