"""`simulate` foretells random scenarios, and a few with moves, which then happen on a real control plane.

SIMULATE_SEEDS=0-300 names the scenarios. Pods are compared by workload, once the cluster has come to rest.
"""

import json
import os
import time
from collections import Counter
from itertools import chain

import pytest
from typer.testing import CliRunner

from priority_operator.cli.plugin.main import app
from priority_operator.sandbox import objects
from priority_operator.sandbox.control_plane import Options
from priority_operator.sandbox.install import Replica
from priority_operator.sandbox.programs import default_version
from tests.support.kube import until
from tests.support.move_scenarios import MOVE_SCENARIOS
from tests.support.moves import detached, place_holders
from tests.support.scenarios import CLASSES, RandomScenario

_SPANS = (map(int, each.split("-")) for each in os.environ.get("SIMULATE_SEEDS", "0-5").split(","))
SEEDS = [seed for span in _SPANS for seed in range(*span)]
CONTROLLERS = f"{Options.controllers},resourcequota,taint-eviction-controller"
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job")
LONG_WAIT = 60  # seconds that the test does not sit out
PATIENCE = 25  # longer than the scheduler's backoff


@pytest.mark.timeout(120 * (len(SEEDS) + len(MOVE_SCENARIOS)))
def test_simulate_foretells_what_happens(private):
    scene = private(controllers=CONTROLLERS, scheduler_qps=500)
    operator = Replica(scene.sandbox)
    operator.start()
    operator.wait_until_leading()
    scene.classes(*CLASSES, "m0")
    tally, wrong = Counter(), []
    scenarios = {make.__name__: make() for make in MOVE_SCENARIOS}
    scenarios |= {f"seed {seed}": random_scenario(seed) for seed in SEEDS}
    for name, scenario in scenarios.items():
        trial = Trial(scene, scenario)
        for kind, text in trial.run():
            wrong.append(f"{name}: {kind}: {text}")
            print(
                wrong[-1],
                json.dumps(trial.forecast["workloads"]),
                trial.before,
                trial.pods(),
                sep="\n  ",
                flush=True,
            )
        tally.update(
            [f"answer {trial.forecast['answer']}", *(each["verdict"] for each in trial.forecast["workloads"])]
        )
        tally["with moves"] += bool(trial.fates()["moved"])
        trial.clear()
    print(sorted(tally.items()))
    assert not wrong


def random_scenario(seed):
    """By default few of them lead to a move, so every other one allows all that there are."""
    scenario = RandomScenario(seed)
    bold = objects.eviction_policy("moves", asPreemptor={"moves": "First"}, asVictim={"movable": True})
    scenario.rules += [bold] * (seed % 2)
    return scenario


class Trial:
    def __init__(self, scene, scenario):
        self.scene, self.scenario, self.lost = scene, scenario, []
        scene.namespace = scene.new_namespace()

    def run(self):
        scene, scenario = self.scene, self.scenario
        for step in scenario.steps:
            scene.create(*step)
            until(self.at_rest)
        for rule in scenario.rules:
            self.apply(rule)
        self.before = until(self.at_rest)
        self.earlier_records = {each["metadata"]["name"] for each in scene.records()}
        self.forecast = self.simulate()
        for change in scenario.changes:
            self.apply(change)
        if scenario.changes and scenario.lost_nodes:
            until(self.at_rest)
        self.lose(scenario.lost_nodes)
        deadline = time.monotonic() + PATIENCE
        while (wrong := list(self.compare(until(self.at_rest)))) and time.monotonic() < deadline:
            pass
        return wrong + list(self.compare_moves())

    def fates(self):
        """By workload, how many pods the operator has moved and evicted in the scenario."""
        fates = {"moved": Counter(), "evicted": Counter()}
        for record in self.scene.records():
            for victim in (
                () if record["metadata"]["name"] in self.earlier_records else record["spec"]["victims"]
            ):
                if victim["uid"] in record["status"].get("evicted", ()):
                    fates["moved" if "move" in victim else "evicted"][victim["owner"].partition("/")[2]] += 1
        return fates

    def compare_moves(self):
        """Where a scenario says what must happen, both the forecast and the cluster are held to that."""
        if (expected := self.scenario.expected) is None:
            return
        self.scene.evicted()  # waits until the records are closed
        for fate, counts in self.fates().items():
            foretold = {
                each["workload"].rpartition("/")[2]: each[fate]
                for each in self.forecast["workloads"]
                if each[fate][1]
            }
            wanted = expected.get(fate, {})
            if counts != Counter(wanted) or foretold != {
                name: [count, count] for name, count in wanted.items()
            }:
                yield f"not {fate} as foretold", f"{foretold} was foretold, and {dict(counts)} happened"

    def simulate(self):
        """In this process, which saves a second each time."""
        files = ("-f", "-") if self.scenario.changes else ()
        flags = ("--kubeconfig", self.scene.kubeconfig, "-n", self.scene.namespace, "-o", "json")
        text = "\n".join(map(json.dumps, self.scenario.changes))
        result = CliRunner().invoke(
            app, ["simulate", *flags, *files, *self.scenario.loss], text, catch_exceptions=False
        )
        return json.loads(result.stdout)

    def apply(self, manifest):
        scene, kind, name = self.scene, manifest["kind"], manifest["metadata"]["name"]
        if kind.endswith("Policy"):
            scene.policy(manifest)
        else:
            scene.apply(manifest)
        if kind == "PriorityPolicy":
            until(lambda: not scene.admits(objects.pod("probe", "m60")))
        elif kind == "PriorityClass":
            until(lambda: scene.admits(objects.pod("probe", name, namespace="kube-system")))
        elif kind == "ResourceQuota":
            scene.kubectl("wait", "-n", scene.namespace, "--for=jsonpath={.status.used}", f"quota/{name}")
        elif kind == "PodDisruptionBudget":
            until(lambda: scene.get(kind, name)["status"].get("observedGeneration"))

    def lose(self, nodes):
        """As the node controller does. No kubelet is left there to finish a pod's deletion."""
        self.lost = nodes
        for pod in self.scene.list("Pod"):
            if pod["spec"].get("nodeName") in nodes:
                self.scene.patch(
                    "Pod",
                    pod["metadata"]["name"],
                    {"metadata": {"annotations": {objects.STOP_SECONDS: "1e6"}}},
                )
        for effects in (["NoSchedule"], ["NoSchedule", "NoExecute"]):
            for node in nodes:
                taints = [{"key": "node.kubernetes.io/unreachable", "effect": each} for each in effects]
                self.scene.patch("Node", node, {"spec": {"taints": taints}})
        until(self.taints_took_effect)

    def taints_took_effect(self):
        """Without the node controller beside it, an older taint controller sees only pods that change."""
        pods = [each for each in self.scene.list("Pod") if each["spec"].get("nodeName") in self.lost]
        missed = [each for each in pods if self.state(each) == "busy"]
        for pod in missed if default_version() < "1.34" else ():
            tolerations = pod["spec"]["tolerations"]
            more = {"key": f"example.com/{len(tolerations)}", "operator": "Exists"}
            self.scene.patch("Pod", pod["metadata"]["name"], {"spec": {"tolerations": [*tolerations, more]}})
        return not missed

    def pods(self):
        """Each pod's workload, name, node and state."""
        return sorted(
            (
                pod["metadata"]["labels"]["app"],
                pod["metadata"]["name"],
                pod["spec"].get("nodeName", ""),
                self.state(pod),
            )
            for pod in self.scene.list("Pod")
        )

    def state(self, pod):
        status, leaving = pod["status"], "deletionTimestamp" in pod["metadata"]
        if pod["spec"].get("nodeName") in self.lost:
            return (
                "lost" if leaving or pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet" else "busy"
            )
        if leaving or status["phase"] != "Pending":
            return "busy" if leaving else status["phase"]
        tried = any(each.get("reason") == "Unschedulable" for each in status.get("conditions", ()))
        return "Pending" if tried and not status.get("nominatedNodeName") else "busy"

    def at_rest(self):
        """The pods, if they stay as they are while controllers, scheduler and operator catch up."""
        scene, pods = self.scene, self.pods()
        if any(state == "busy" for *_, state in pods) or detached(scene) or place_holders(scene):
            return None
        for kind in WORKLOADS:
            for each in scene.list(kind):
                status = each["status"]
                if not (
                    status.get("startTime")
                    or status.get("observedGeneration") == each["metadata"]["generation"]
                ):
                    return None
        home, scene.namespace = scene.namespace, "kube-system"
        scene.nudge_the_scheduler()
        scene.let_the_operator_catch_up()
        scene.namespace = home
        return self.pods() == pods and [pods]

    def compare(self, after):
        foretold = {each["workload"].rpartition("/")[2]: each for each in self.forecast["workloads"]}
        before, now = (
            Counter((name, state) for name, _, _, state in each[0]) for each in (self.before, after)
        )
        waits_long = any(each["delay"] > LONG_WAIT for each in foretold.values())
        for manifest in (each for kind in WORKLOADS for each in self.scene.list(kind)):
            name = manifest["metadata"]["name"]
            running, pending = now[name, "Running"], now[name, "Pending"]
            prospect = foretold.get(name, {"verdict": "survives"})
            found = f"{name} has {running} running and {pending} Pending"
            if prospect["verdict"] == "survives" and not self.survives(manifest, before, now):
                yield "said to survive", found
            if (
                prospect["verdict"] == "fails"
                and not waits_long
                and self.survives(manifest, before, now)
                and not pending  # a rollout that stalls fails too
                and "refused" not in prospect["why"]
            ):
                yield "said to fail", found
            if name in foretold and not waits_long:
                spans = ((prospect["running"], running), (prospect["pending"], pending))
                if not all(least <= count <= most for (least, most), count in spans):
                    yield "outside the range", found

    def survives(self, manifest, before, now):
        """It lacks no more pods than it did before, and no more of them are Pending."""
        name, spec = manifest["metadata"]["name"], manifest["spec"]
        original = next(
            (each["spec"] for each in chain(*self.scenario.steps) if each["metadata"]["name"] == name),
            None,
        )
        wanted = _wanted(spec, len(self.scenario.nodes) - len(self.lost))
        lacked = _wanted(original, len(self.scenario.nodes)) - before[name, "Running"] if original else 0
        return wanted - now[name, "Running"] <= lacked and now[name, "Pending"] <= before[name, "Pending"]

    def clear(self):
        scene = self.scene
        for kind in (
            "EvictionPolicy",
            "PriorityPolicy",
            *WORKLOADS,
            "ReplicaSet",
            "PodDisruptionBudget",
        ):
            scene.delete(kind, propagationPolicy="Background")
        until(
            lambda: (
                not any(scene.delete(kind, gracePeriodSeconds=0)["items"] for kind in ("ReplicaSet", "Pod"))
            )
        )
        scene.delete("Node")
        scene.delete("Preemption")
        scene.delete("PriorityClass", fieldSelector="metadata.name=extra")
        until(lambda: scene.admits(objects.pod("probe", "m60")))


def _wanted(spec, nodes):
    return spec.get("replicas", spec.get("parallelism", nodes))
