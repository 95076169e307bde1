"""The model of devices, without a server."""

import itertools
import random
import subprocess
import sys

import msgspec
import pytest

from priority_operator.execution.records import closed, with_records
from priority_operator.model.devices.claims import FINALIZER, read_claim
from priority_operator.planner.decision import decide_for
from priority_operator.planner.devices.holds import takes_held_devices
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import why_withdraw
from priority_operator.sandbox import devices
from priority_operator.sandbox.devices import asking
from priority_operator.sandbox.objects import node
from tests.support.offline import NOW, cluster_of, decision, pending, put, running, terminating, victims
from tests.support.plugin import answer, prose, write_snapshot

pytestmark = pytest.mark.usefixtures("drafts_are_freed_at_once")

ATTRIBUTES, MEMORY = "device.attributes['gpu.nvidia.com']", "device.capacity['gpu.nvidia.com'].memory"
CLASS = devices.device_class()
GANG = {
    "labels": {"priorityoperator.dev/group": "g"},
    "annotations": {"priorityoperator.dev/group-size": "2"},
}


def machine(name="n", gpus=4, cpu=64):
    return [node(name, cpu), devices.resource_slice(name, gpus)]


def holding(names, indexes, on="n", priority=1, **options):
    """Running pods, and the one claim that they use."""
    first, *_ = names = names.split()
    pods = [running(name, priority, 1, on, **options, **devices.sharing(first)) for name in names]
    for pod in pods:
        pod["metadata"]["uid"] = pod["metadata"]["name"]
    claim = devices.claim(first, devices.claim_spec(asking(len(indexes))), "default")
    claim["metadata"]["finalizers"] = [FINALIZER]
    return [*pods, claim | {"status": devices.allocation(on, indexes, pods)}]


def wanting(*requests, name="urgent", priority=6, cpu=1, matching="", **options):
    template = devices.claim_template(name, devices.claim_spec(*requests, matching=matching), "default")
    return [pending(name, priority, cpu, **devices.from_template(name), **options), template]


def one_each(count=4, on="n"):
    return [each for n in range(count) for each in holding(f"low-{on}{n}", [n], on, age=100 + n)]


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        (f"{MEMORY}.compareTo(quantity('80G')) > 0", True),
        (f"{MEMORY}.isLessThan(quantity('80Gi'))", True),
        (f"{MEMORY} == quantity('83516416Ki') && {MEMORY}.asInteger() == 81559 * 1024 * 1024", True),
        ("quantity('1500m').isInteger() || isQuantity('1 Gi') || sign(quantity('-1n')) != -1", False),
        (f"{ATTRIBUTES}.cudaComputeCapability.isLessThan(semver('10.0.0'))", True),
        (f"{ATTRIBUTES}.cudaComputeCapability.isGreaterThan(semver('9.0.0-rc.1'))", True),
        ("semver('v01.02', true) == semver('1.2.0+x') && !isSemver('1.2') && isSemver('1.2', true)", True),
        # Kubernetes 1.36's own library gave each of these answers.
        ("isQuantity(' 1') || isQuantity('1E\\n') || isQuantity('') || isQuantity('1.1.')", False),
        ("quantity('Ki') == quantity('0') && quantity('-.') == quantity('0')", True),
        ("quantity('1e-12') == quantity('1n') && quantity('-0.1n') == quantity('-1n')", True),
        ("quantity('9Ei') == quantity('9223372036854775807')", True),
        ("isSemver('1-a', true) || isSemver('1.2+x', true) || isSemver('1.2.3-a.01', true)", False),
        ("semver('v1.02.-1', true) == semver('1.2.0-1') && !isSemver('1.2.18446744073709551616')", True),
        ("semver('9223372036854775808.0.0').major() < 0", True),
        ("'other.io' in device.attributes && device.attributes['other.io'].size == 1", False),
        ("has(device.attributes['other.io'].size)", False),
        (f"{ATTRIBUTES}['product' + 'Name'].contains('A100')", False),
    ],
)
def test_selectors_mean_what_they_do_in_kubernetes(expression, matches):
    plan = decision(cluster_of(CLASS, *machine(), *one_each(), *wanting(asking(1, expression))))
    assert victims(plan) == ["low-n0"] if matches else plan.reason is Reason.NoDevice


@pytest.mark.parametrize(
    "read",
    [
        f"{ATTRIBUTES}.uuid",
        f"{ATTRIBUTES}['uu' + 'id']",
        "cel.bind(d, device, d).attributes['gpu.nvidia.com'].uuid",
    ],
)
def test_devices_share_an_evaluation_only_if_the_selector_cannot_tell_them_apart(read):
    cluster = cluster_of(CLASS, *machine(), *one_each(), *wanting(asking(1, f"{read} == 'GPU-n-2'")))
    assert victims(decision(cluster)) == ["low-n2"]


@pytest.mark.parametrize(
    ("expression", "told"),
    [
        (f"{ATTRIBUTES}.nothing == 1", "nothing"),
        ("url('https://example.com').getScheme() == 'https'", "undeclared reference"),
        (f"{MEMORY}.isLessThan(semver('1.0.0'))", "mixed up"),
    ],
)
def test_a_selector_that_fails_affects_only_its_own_pod(expression, told):
    nodes = [each for n in range(10) for each in (*machine(f"n{n}"), *one_each(4, f"n{n}"))]
    odd = wanting(asking(4, expression, "device.attributes.size() == 0"), name="odd", priority=9)
    cluster = cluster_of(CLASS, *nodes, *odd, *wanting(asking(1)))
    refusal = decision(cluster, "odd")
    assert told in refusal.describe()
    assert refusal.names(Reason.SelectorFails) and Reason.SelectorFails.alerted
    assert len(decision(cluster).victims) == 1


@pytest.mark.parametrize(
    ("fields", "request_fields", "pool", "told"),
    [
        ({"consumesCounters": [{"counterSet": "a"}]}, {}, {}, "partitionable"),
        ({"allowMultipleAllocations": True}, {}, {}, "in shares"),
        ({"inventedNextYear": 1}, {}, {}, "inventedNextYear"),
        ({"nodeAllocatableResources": {"cpu": {"overhead": {"perPod": "1"}}}}, {}, {}, "nodeAllocatable"),
        ({}, {"derivedAttributes": [{"name": "a", "expression": "1"}]}, {}, "derivedAttributes"),
        ({}, {"capacity": {"requests": {"memory": "1Gi"}}}, {}, "a claim with capacity"),
        ({}, {}, {"resourceSliceCount": 2}, "incomplete"),
    ],
)
def test_what_is_not_modelled_evicts_nothing_and_says_so(fields, request_fields, pool, told, tmp_path):
    gpus = devices.resource_slice("n", [devices.gpu("n", 0, **fields)], **pool)
    manifests = [CLASS, node("n"), gpus, *one_each(1), *wanting(asking(1, **request_fields))]
    refusal = decision(cluster_of(*manifests))
    assert refusal.reason is Reason.DeviceNotModelled and refusal.reason.alerted
    assert told in refusal.describe()
    (finding,) = answer("audit", "--rule=unmodelled-devices", write_snapshot(tmp_path, *manifests), exits=1)[
        "findings"
    ]
    assert told in finding["message"]


@pytest.mark.parametrize(
    ("selector", "effect", "tolerated", "evicted"),
    [
        ({"device": "gpu-1"}, "NoSchedule", False, ["low-n0"]),
        ({"driver": devices.DRIVER, "pool": "n", "device": "gpu-1"}, "NoExecute", False, ["low-n0"]),
        ({"device": "gpu-1"}, "NoSchedule", True, []),
        ({"device": "gpu-1"}, "None", False, []),
        ({"pool": "other"}, "NoSchedule", False, []),
        ({"driver": "other"}, "NoSchedule", False, []),
        ({}, "NoSchedule", False, Reason.NoDevice),
        ({"deviceClassName": "any"}, "NoSchedule", False, Reason.DeviceNotModelled),
    ],
)
def test_an_idle_device_that_a_rule_taints_is_no_room(selector, effect, tolerated, evicted):
    request = asking(1, tolerations=[{"key": "faulty", "operator": "Exists"}] * tolerated)
    cluster = cluster_of(CLASS, *machine(gpus=2), *one_each(1), *wanting(request))
    assert decision(cluster).fits_now
    outcome = decision(put(cluster, devices.taint_rule("repair", effect, **selector)).fork())
    assert (victims(outcome) if isinstance(outcome, Plan) else outcome.reason) == evicted
    cluster.device_taint_rules.drop("repair")
    assert decision(cluster).fits_now


def test_devices_match_on_a_list_attribute_if_they_have_a_value_in_common():
    lists = ([0], [1, 2], [2, 3])
    gpus = [devices.gpu("n", index) for index in range(3)]
    for gpu, numbers in zip(gpus, lists, strict=True):
        gpu["attributes"]["numa"] = {"ints": numbers}
    urgent = wanting(asking(2, f"size({ATTRIBUTES}.numa) > 0"), matching=f"{devices.DRIVER}/numa")
    assert victims(decision(cluster_of(CLASS, *machine(gpus=gpus), *one_each(3), *urgent))) == [
        "low-n1",
        "low-n2",
    ]


def test_a_device_on_the_network_is_used_while_free_and_never_freed():
    remote = devices.resource_slice("n", 1)
    remote["spec"] = {**remote["spec"], "nodeName": "", "allNodes": True}
    manifests = [CLASS, node("n", 1), remote, *wanting(asking(1))]
    assert victims(decision(cluster_of(*manifests, running("low", 1, 1, "n")))) == ["low"]
    assert decision(cluster_of(*manifests, *holding("low", [0]))).reason is Reason.DevicesInUse


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "deviceclass.resource.kubernetes.io/gpu.nvidia.com"])
def test_a_class_serves_an_extended_resource(resource):
    served = devices.device_class(extendedResourceName="nvidia.com/gpu")
    urgent = pending("urgent", 6, 1, requests={resource: "2"})
    assert victims(decision(cluster_of(served, *machine(), *one_each(), urgent))) == ["low-n0", "low-n1"]


def test_nothing_is_evicted_for_a_classs_name_that_the_scheduler_takes_for_a_plain_resource():
    resource = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
    urgent = pending("urgent", 6, 1, f"1 Insufficient {resource}.", requests={resource: "1"})
    assert decision(cluster_of(CLASS, *machine(), *one_each(), urgent)).reason is Reason.NotModelled


def test_nothing_is_evicted_before_a_claim_has_been_made():
    urgent, template = wanting(asking(1))
    cluster = cluster_of(CLASS, *machine(), *one_each(), urgent | {"status": {}}, template)
    assert decide_for(Draft(cluster, NOW), cluster.pods["default/urgent"]).reason is Reason.NotTried


def test_a_device_that_is_about_to_be_deallocated_is_planned_for_once():
    cluster = cluster_of(
        CLASS, *machine(), *one_each(), *wanting(asking(1)), *wanting(asking(1), name="next")
    )
    cluster.pods.drop("default/low-n3")
    draft = Draft(cluster, NOW)
    assert [victims(decision(cluster, name, draft)) for name in ("urgent", "next")] == [[], ["low-n0"]]


def test_the_devices_of_a_pod_that_was_just_bound_are_taken_before_its_claim_shows_it():
    bound = running("bound", 9, 1, "n", age=1, **devices.from_template("urgent"))
    cluster = cluster_of(CLASS, *machine(), *one_each(3), bound, *wanting(asking(1)))
    assert victims(decision(cluster)) == ["low-n0"]


def test_an_allocation_that_would_outlive_its_pod_is_not_evicted_for():
    pod, claim = holding("low", [0])
    claim["metadata"]["finalizers"] = []
    cluster = cluster_of(CLASS, *machine(gpus=1), pod, claim, *wanting(asking(1)))
    assert decision(cluster).reason is Reason.DevicesInUse


def test_devices_count_in_damage_and_a_victim_moves_only_to_free_ones():
    pod, claim = holding("low", [0, 1], age=3600)
    pod["spec"] |= devices.from_template("two")
    manifests = [CLASS, *machine(gpus=2), node("bare", 64), pod, claim, *wanting(asking(2))]
    manifests.append(devices.claim_template("two", devices.claim_spec(asking(2)), "default"))
    manifests[-3]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "n"}
    (victim,) = decision(cluster_of(*manifests)).victims
    assert (victim.lost_work, victim.fits_on) == (1, "")
    (victim,) = decision(cluster_of(*manifests, *machine("spare", 2))).victims
    assert victim.fits_on == "spare"


def test_members_that_each_need_one_pcie_root_share_a_node_and_their_plan_stands():
    members = [wanting(asking(4), name=name, matching=devices.PCIE_ROOT, **GANG) for name in ("urgent", "b")]
    residents = [*holding("left", [0, 1, 2, 3]), *holding("right", [4, 5, 6, 7])]
    cluster = cluster_of(CLASS, *machine(gpus=8), *residents, *itertools.chain(*members))
    plan = decision(cluster, draft=(draft := Draft(cluster, NOW)))
    assert victims(plan) == ["left", "right"]
    assert why_withdraw(draft, plan) is None


@pytest.mark.parametrize(
    ("priority", "nominated", "index", "refused"),
    [(1, "", 0, True), (6, "", 0, True), (6, "n", 0, False), (9, "", 0, False), (1, "", 3, False)],
)
def test_a_hold_binds_as_a_nomination_does_and_only_on_devices_that_are_needed(
    priority, nominated, index, refused
):
    gpus = [devices.gpu("n", n, "H100" if n < 3 else "A100") for n in range(4)]
    urgent, template = wanting(asking(3, f"{ATTRIBUTES}.architecture == 'Hopper'"))
    urgent["status"]["nominatedNodeName"] = "n"
    owned = {"f:status": {"f:nominatedNodeName": {}}}
    urgent["metadata"]["managedFields"] = [{"manager": "priority-operator", "fieldsV1": owned}]
    taker = pending("taker", priority, 1)
    taker["status"]["nominatedNodeName"] = nominated
    taker["metadata"]["managedFields"] = urgent["metadata"]["managedFields"]
    taker["spec"] |= devices.sharing("taker")
    victim, held = holding("victim", [1, 2])
    cluster = cluster_of(CLASS, *machine(gpus=gpus), terminating(victim), held, urgent, template, taker)
    claim = read_claim(msgspec.json.encode(holding("taker", [index])[1]))
    assert takes_held_devices(cluster, NOW, claim, cluster.pods["default/taker"]) == refused
    put(cluster, urgent | {"status": {}})
    assert not takes_held_devices(cluster, NOW, claim, cluster.pods["default/taker"])


def test_the_record_keeps_a_hold_while_the_scheduler_has_cleared_the_nomination():
    cluster = cluster_of(CLASS, *machine(gpus=2), *one_each(1), *wanting(asking(2)), pending("taker", 1, 1))
    claim, taker = read_claim(msgspec.json.encode(holding("taker", [1])[1])), cluster.pods["default/taker"]
    (record,) = with_records(cluster, decision(cluster), NOW)[1]
    cluster.preemptions.put(record)
    assert takes_held_devices(cluster, NOW, claim, taker)
    cluster.preemptions.put(closed(record, Reason.PDB, NOW))
    assert not takes_held_devices(cluster, NOW, claim, taker)


def can_allocate(requests, matching, gpus, free, taken=()):
    """Tries every assignment of devices."""
    if not requests:
        return not matching or len({gpus[each][1] for each in taken}) == 1
    for count, model in requests[0]:
        fitting = [each for each in range(len(gpus)) if model in ("", gpus[each][0])]
        usable = [each for each in fitting if each in free and each not in taken]
        for chosen in itertools.combinations(usable, count or len(fitting) or 99):
            if can_allocate(requests[1:], matching, gpus, free, (*taken, *chosen)):
                return True
    return False


def test_plans_lose_as_little_as_brute_force_finds():
    planned = 0
    for seed in range(300):
        rng = random.Random(seed)
        gpus = [(rng.choice(("A100", "H100")), index // 3) for index in range(6)]
        order, claims = rng.sample(range(6), rng.randint(4, 6)), {}
        while order:
            names = " ".join(f"p{len(claims)}-{n}" for n in range(rng.choice((1, 1, 1, 2))))
            claims[names] = (
                [order.pop() for _ in range(min(len(order), rng.randint(1, 2)))],
                rng.uniform(1e4, 1e6),
            )
        requests = [
            [
                (rng.choice((0, 1, 1, 2, 3)), rng.choice(("", "A100", "H100")))
                for _ in range(rng.choice((1, 1, 2)))
            ]
            for _ in range(rng.randint(1, 2))
        ]
        matching = devices.PCIE_ROOT * (rng.random() < 0.4)
        asked = [
            [asking(n, f"{ATTRIBUTES}.productName.contains('{model}')") for n, model in each]
            for each in requests
        ]
        cluster = cluster_of(
            CLASS,
            *machine(
                gpus=[devices.gpu("n", index, model, 3) for index, (model, _) in enumerate(gpus)], cpu=1000
            ),
            *(each for names, (held, age) in claims.items() for each in holding(names, held, age=int(age))),
            *wanting(*(each if each[1:] else each[0] for each in asked), matching=matching),
        )
        losses = [
            sum(len(claims[each][0]) / 6 * int(claims[each][1]) / 3600 for each in ended)
            for size in range(len(claims) + 1)
            for ended in itertools.combinations(claims, size)
            if can_allocate(
                requests,
                matching,
                gpus,
                set(range(6)).difference(*(claims[each][0] for each in {*claims} - {*ended})),
            )
        ]
        plan = decision(cluster, draft=(draft := Draft(cluster, NOW)))
        assert isinstance(plan, Plan) == bool(losses), seed
        if losses:
            assert plan.lost_work == pytest.approx(min(losses), abs=0.1), seed
            assert why_withdraw(draft, plan) is None, seed
            planned += bool(plan.victims)
    assert planned > 100


def test_simulate_gives_each_device_to_one_pod(tmp_path):
    def replica(name, on, indexes):
        pod = running(name, 5, 1, on, **devices.from_template("two"))
        pod["metadata"]["uid"] = name
        return pod, devices.made_for(pod, indexes)

    template = devices.claim_template("two", devices.claim_spec(asking(2)), "default")
    common = [CLASS, template, *machine("lost"), *replica("a", "lost", [0, 1]), *replica("b", "lost", [2, 3])]
    for gpus, exits in ((3, 1), (4, 0)):
        snapshot = write_snapshot(tmp_path, *common, *machine("left", gpus))
        text = prose("simulate", "--lose-node=lost", "--delete-nodes", snapshot, exits=exits)
        assert ("too few devices are free" in text) == bool(exits)


def test_the_cel_library_is_not_loaded_into_the_operator():
    code = "import sys, priority_operator.controller.run; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
