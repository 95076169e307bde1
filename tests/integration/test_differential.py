"""The planner's claim that a pod fits, held against the real kube-scheduler."""

import os
import time

import msgspec
import pytest

from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules import devices, fit, node
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox.control_plane import Options, Sandbox
from priority_operator.sandbox.programs import default_version
from priority_operator.selector_process.blocking import BlockingEvaluator
from tests.support.devices import SCHEDULER_APPLIES_TAINT_RULES, TAINT_GATES, needs_devices
from tests.support.oracle import Oracle
from tests.support.random_cases import Case
from tests.support.random_devices import DEVICE_FEATURES

BATCH = 460
BATCHES = -(-int(os.environ.get("DIFFERENTIAL_CASES", BATCH)) // BATCH)
DEVICE_BATCH = 250
DEVICE_BATCHES = -(-int(os.environ.get("DEVICE_CASES", DEVICE_BATCH)) // DEVICE_BATCH)
DEVICE_FIELDS = (
    *("selectors", "count", "allocationMode", "firstAvailable", "constraints", "generation", "allocation"),
    *(
        "extendedResourceName",
        "taints",
        "tolerations",
        "adminAccess",
        "resourceClaims",
        "capacity",
        "version",
    ),
)
# The planner must go wrong when it cannot see one of these, from the release that has it on.
FIELDS = {
    **dict.fromkeys(
        ("initContainers", "restartPolicy", "overhead", "nominatedNodeName", "phase", "hostIP"), "1.30"
    ),
    **dict.fromkeys(
        ("matchFields", "namespaceSelector", "minDomains", "nodeTaintsPolicy", "nodeAffinityPolicy"), "1.30"
    ),
    **dict.fromkeys(("allowedTopologies", "tolerations"), "1.30"),
    "containerStatuses": "1.33",
}


def load(stored, without=None):
    def strip(value):
        if isinstance(value, dict):
            return {key: strip(each) for key, each in value.items() if key != without}
        return [strip(each) for each in value] if isinstance(value, list) else value

    cluster = Cluster()
    cluster.devices.selections.evaluator = BlockingEvaluator()
    for kind, items in stored.items():
        for item in items:
            item["metadata"].pop("managedFields", None)
            cluster.stores[kind].put(
                cluster.stores[kind].read(msgspec.json.encode(strip(item) if without else item))
            )
    return cluster


def disagreements(cluster, cases, verdicts):
    draft = Draft(cluster, time.time(), terminating_stay=True)
    for case in cases:
        fits, chosen = (
            fit.Fit(draft, cluster.pods[f"{case.name}/preemptor"].template).as_is,
            verdicts[case.name],
        )
        if not fits[draft.nodes.slots[chosen]] if chosen else fits.any():
            yield f"{case}: the scheduler chose {chosen}"


def decision_for(case, now, later):
    """The scheduler is asked after terminating pods have gone, so a wait for them is decided again."""
    for cluster in now, later:
        pod = cluster.pods[f"{case.name}/preemptor"]
        decision = decide_for(Draft(cluster, time.time()), pod, as_if_adopted=True)
        if isinstance(decision, Plan) or not decision.names(Reason.Terminating):
            break
    return decision


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_planner_and_the_scheduler_agree(batch, monkeypatch):
    cases = [Case(seed) for seed in range(batch * BATCH, (batch + 1) * BATCH)]
    with Sandbox(Options(controllers="", scheduler_qps=5000)) as sandbox:
        sandbox.start()
        stored, verdicts, _ = compare(Oracle(sandbox, cases), cases)
    if batch == 0:
        rules = set(fit.RULES) - {node.declared_features, devices.devices}  # no server here declares features
        fields = [name for name, since in FIELDS.items() if default_version() >= since]
        assert unnoticed_breakages(stored, cases, verdicts, monkeypatch, rules, fields) == []


@needs_devices
@pytest.mark.timeout(900)  # it takes over two minutes beside the other tests
@pytest.mark.parametrize("batch", range(DEVICE_BATCHES))
def test_they_agree_on_devices(batch, monkeypatch):
    cases = [Case(seed, DEVICE_FEATURES) for seed in range(batch * DEVICE_BATCH, (batch + 1) * DEVICE_BATCH)]
    gates = f"DRAExtendedResource=true,{TAINT_GATES}"
    with Sandbox(
        Options(controllers="resource-claim-controller", scheduler_qps=5000, feature_gates=gates)
    ) as sandbox:
        sandbox.start()
        oracle = Oracle(sandbox, cases)
        stored, verdicts, plans = compare(oracle, cases)
        # Stock preemption frees no device, so it cannot show that a refusal is right. This can.
        refused = [case for case, plan in plans if not plan]
        oracle.remove_all_lower_pods(refused)
        emptied = oracle.verdicts(refused)
        assert [str(case) for case in refused if emptied[case.name]] == []
    helped = {feature for case, plan in plans if plan and plan.victims for feature in case.features}
    assert [each.__name__ for each in DEVICE_FEATURES if each not in helped] == []
    if batch == 0:
        if SCHEDULER_APPLIES_TAINT_RULES:
            assert any(disagreements(load(stored | {"DeviceTaintRule": []}), cases, verdicts))
        assert (
            unnoticed_breakages(stored, cases, verdicts, monkeypatch, [devices.devices], DEVICE_FIELDS) == []
        )


def compare(oracle, cases):
    stored = oracle.set_up()
    cluster, as_things_are = load(stored), oracle.verdicts(cases)
    assert list(disagreements(cluster, cases, as_things_are)) == []

    unplaced = [case for case in cases if not as_things_are[case.name]]
    staying = [each for each in stored["Pod"] if "deletionTimestamp" not in each["metadata"]]
    later = load(stored | {"Pod": staying})
    decisions = [decision_for(case, cluster, later) for case in unplaced]
    plans = [
        (case, each if isinstance(each, Plan) else None)
        for case, each in zip(unplaced, decisions, strict=True)
    ]
    oracle.carry_out(plans)
    afterwards = oracle.verdicts(unplaced)

    in_vain = [str(case) for case, plan in plans if plan and afterwards[case.name] != plan.node]
    missed = [
        f"{case}: {decision.describe()}"
        for (case, plan), decision in zip(plans, decisions, strict=True)
        if not plan and afterwards[case.name] and not any(each.shield for each in decision.obstacles)
    ]
    assert (in_vain, missed) == ([], [])
    with_victims = sum(bool(plan and plan.victims) for _, plan in plans)
    print(f"{len(cases) - len(unplaced)} fit as they were, {with_victims} after evictions, of {len(cases)}")
    assert min(with_victims, len(cases) - len(unplaced), len(unplaced) - with_victims) > len(cases) / 10
    return stored, as_things_are, plans


def unnoticed_breakages(stored, cases, verdicts, monkeypatch, rules, fields):
    """Takes away each of these rules, and then each field, in turn."""
    unnoticed, cluster, all_rules = [], load(stored), fit.RULES
    for rule in rules:
        monkeypatch.setattr(fit, "RULES", [each for each in all_rules if each is not rule])
        if not any(disagreements(cluster, cases, verdicts)):
            unnoticed.append(rule.__name__)
    monkeypatch.undo()
    return unnoticed + [
        name for name in fields if not any(disagreements(load(stored, without=name), cases, verdicts))
    ]
