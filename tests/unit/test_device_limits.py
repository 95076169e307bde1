"""One tenant's claims and selectors harm only that tenant."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from priority_operator.controller.selectors import BackgroundEvaluator
from priority_operator.planner.devices.options import Options
from priority_operator.planner.devices.pod_claims import selectors_pending
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.devices import worth_checking
from priority_operator.planner.rules.fit import Fit
from priority_operator.sandbox import devices
from priority_operator.sandbox.devices import asking
from priority_operator.selector_process import blocking
from tests.support.kube import until
from tests.support.noisy_tenant import growing_selector
from tests.support.offline import NOW, cluster_of, decision, put, victims, with_classes
from tests.support.plugin import prose, write_snapshot
from tests.unit.test_devices import ATTRIBUTES, CLASS, holding, machine, one_each, wanting

UUID = f"{ATTRIBUTES}.uuid"
# Seconds of work in little memory: at each of 2,500 turns, it compiles a large regular expression.
FIFTY = list(range(50))
SLOW = f"{FIFTY}.all(a, {FIFTY}.all(b, !{UUID}.matches('(x|y|z){{900}}[^q]{{900}}' + string(a + b))))"


def overlapping(variant=0):
    """Requests whose sets of devices have thousands of unions."""
    return [asking(1, f"{UUID}.matches('-(0|{n})$') || {UUID} == '{variant}'") for n in range(1, 16)]


def in_namespace(namespace, manifests):
    return [each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in manifests]


def has_ended(pid):
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except FileNotFoundError, ProcessLookupError:
        return True


COSTLY = {
    "MiB of memory": [asking(1, growing_selector())],
    "takes too long to evaluate": [asking(1, SLOW)],
    "requests take over 32 KiB": [asking(1, *(f"{UUID} != '{r}-{n}'" for n in range(32))) for r in range(32)],
    "over 64 requests and alternatives": [[asking()] * 8] * 9,
    "too many ways to search": overlapping(),
}


@pytest.mark.parametrize("told", COSTLY)
def test_a_claim_past_a_limit_gets_its_own_pod_refused_and_shields_no_victim(told):
    victim, held = holding("low", list(range(16)))
    held["spec"] = devices.claim_spec(*COSTLY[told])
    odd = wanting(*COSTLY[told], name="odd", priority=9)
    cluster = cluster_of(CLASS, *machine(gpus=16), victim, held, *odd, *wanting(asking(1)))
    refusal = decision(cluster, "odd")
    assert told in refusal.describe() and refusal.reason.alerted
    assert victims(decision(cluster)) == ["low"]


def test_a_pod_with_a_hard_claim_that_is_held_on_a_node_does_not_get_another_refused():
    odd, template = in_namespace("noisy", wanting(*overlapping(), name="odd", priority=9))
    odd["status"]["nominatedNodeName"] = "n"
    cluster = cluster_of(CLASS, *machine(gpus=16), *one_each(16), odd, template, *wanting(asking(1)))
    assert victims(decision(cluster)) == ["low-n0"]


def test_a_namespaces_bystanders_share_one_pods_effort():
    hard = [each for n in range(20) for each in wanting(*overlapping(), asking(n % 2 + 1), name=f"odd-{n}")]
    cluster = cluster_of(CLASS, *machine(gpus=16), *in_namespace("noisy", hard), *wanting(asking(1)))
    draft, checked = Draft(cluster, NOW), []
    for pod in cluster.pods.values():
        if worth_checking(draft, pod.template):
            Fit(draft, pod.template)
            checked.append(pod.namespace)
    assert checked == ["noisy", "noisy", "default"]


def test_eight_members_that_each_pair_a_gpu_with_a_card_are_within_the_limits():
    cards = [devices.gpu("n", index, per_root=1) for index in range(8)]
    gang = {
        "labels": {"priorityoperator.dev/group": "g"},
        "annotations": {"priorityoperator.dev/group-size": "8"},
    }
    pair = asking(), asking(class_name="cards")
    cluster = cluster_of(
        *(CLASS, *machine(gpus=cards), *one_each(8)),
        *(devices.device_class("cards", "cards.io"), devices.resource_slice("n", cards, "cards.io")),
        *(
            each
            for n in range(8)
            for each in wanting(*pair, name=f"m{n}", matching=devices.PCIE_ROOT, **gang)
        ),
    )
    assert len(decision(cluster, "m0").victims) == 8


def test_nothing_is_kept_of_a_claim_or_slice_that_is_gone():
    def searches():
        return sum(type(each) is Options for each in gc.get_objects())

    gc.collect()
    cluster, before = (
        cluster_of(CLASS, *machine(), *one_each(), *wanting(asking(1, f"{UUID} != 'x'"))),
        searches(),
    )
    assert victims(decision(cluster))
    resolved = cluster.devices.resolver.resolve(cluster.claim_templates["default/urgent"].spec)
    selection = weakref.ref(resolved.alternatives[0].selection)
    del resolved
    cluster.claim_templates.drop("default/urgent")
    gc.collect()
    assert (selection(), searches()) == (None, before)
    cluster.slices.drop(f"n-{devices.DRIVER}")
    assert cluster.devices.selections.spans() == []


def test_a_new_slice_does_not_inherit_the_answers_of_the_one_whose_numbers_it_takes():
    hopper = asking(1, f"{ATTRIBUTES}.architecture == 'Hopper'")
    cluster = cluster_of(CLASS, *machine(gpus=1), *one_each(1), *wanting(hopper))
    for model in ("H100", "A100", "H100", "H100", "A100", "A100"):
        cluster.slices.drop(f"n-{devices.DRIVER}")
        put(cluster, devices.resource_slice("n", [devices.gpu("n", 0, model)]))
        assert (getattr(decision(cluster), "reason", None) is Reason.NoDevice) == (model == "A100")


def test_the_plugin_has_the_same_limits(tmp_path):
    snapshot = write_snapshot(
        tmp_path, CLASS, *machine(), *one_each(), *wanting(asking(1, growing_selector()))
    )
    assert "MiB of memory" in prose("explain", "urgent", snapshot, exits=1)


def test_a_namespace_that_has_used_its_time_in_the_plugin_leaves_the_others_theirs(monkeypatch):
    monkeypatch.setattr(blocking, "NAMESPACE_SECONDS", 0.1)
    noisy = [each for n in range(3) for each in wanting(asking(1, f"{SLOW} || {n} < 0"), name=f"odd-{n}")]
    cluster = cluster_of(CLASS, *machine(), *in_namespace("noisy", noisy), *wanting(asking(1)))
    draft = Draft(cluster, NOW)
    assert [selectors_pending(draft, pod.template) for pod in cluster.pods.values()] == [
        False,
        True,
        True,
        False,
    ]


def in_background(cluster, scenario):
    async def run():
        evaluator = BackgroundEvaluator(cluster)
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            task = tasks.create_task(evaluator.run())
            await asyncio.sleep(0)
            await scenario(evaluator)
            task.cancel()

    asyncio.run(run())


def waits(cluster, key="default/urgent"):
    return selectors_pending(Draft(cluster, NOW), cluster.pods[key].template)


def test_a_neighbours_selector_is_evaluated_ahead_of_hundreds_of_costly_ones():
    noisy = [each for n in range(200) for each in wanting(asking(1, growing_selector(n)), name=f"odd-{n}")]
    cluster = cluster_of(CLASS, *machine(), *one_each(), *in_namespace("noisy", noisy))
    keys = list(cluster.pods.keys() - {f"default/low-n{n}" for n in range(4)})

    async def scenario(evaluator):
        assert all(waits(cluster, key) for key in keys)
        await evaluator.answers_for("noisy", 60)
        put(cluster, *wanting(asking(1, f"{UUID} != 'new'")))
        before = sum(waits(cluster, key) for key in keys)
        assert decision(cluster).reason is Reason.SelectorsPending
        await evaluator.answers_for("default", 60)
        assert victims(decision(cluster)) == ["low-n0"]
        assert before - sum(waits(cluster, key) for key in keys) <= 2

    in_background(cluster, scenario)


def test_the_process_starts_only_with_a_claim_and_answers_before_the_pod_asks():
    cluster = cluster_of(CLASS, *machine(), *wanting(asking(1)))
    (alternative,) = cluster.devices.resolver.resolve(
        cluster.claim_templates["default/urgent"].spec
    ).alternatives

    async def scenario(evaluator):
        for _ in range(20):
            await asyncio.sleep(0)
        assert evaluator.child.pid is None and not evaluator._queues
        put(cluster, *with_classes(one_each()))
        while not alternative.selection.selected.devices:
            await asyncio.sleep(0.01)
        assert victims(decision(cluster)) == ["low-n0"]

    in_background(cluster, scenario)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_process_that_dies_or_hangs_is_replaced_and_no_selector_is_blamed(fault):
    cluster = cluster_of(CLASS, *machine(), *one_each(), *wanting(asking(1)))

    async def scenario(evaluator):
        while waits(cluster):
            await evaluator.answers_for("default", 60)
        os.kill(pid := evaluator.child.pid, fault)
        evaluator.child._process._socket.settimeout(0.1)  # or it would take seconds to be given up
        put(cluster, *wanting(asking(1, f"{UUID} != 'new'")))
        while waits(cluster):
            await evaluator.answers_for("default", 60)
        assert victims(decision(cluster)) == ["low-n0"] and has_ended(pid)

    in_background(cluster, scenario)


def test_the_process_ends_when_its_parent_is_killed():
    code = (
        "import os, signal\n"
        "from priority_operator.model.devices.selection import Selection\n"
        "from priority_operator.selector_process.child import Child\n"
        "child = Child(); child.take_turn(Selection(('true',)), [], 0); print(child.pid, flush=True)\n"
        "os.kill(os.getpid(), signal.SIGKILL)"
    )
    pid = int(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout)
    until(lambda: has_ended(pid))
