"""Scenarios for `simulate` in which the operator moves pods, or tries to."""

from dataclasses import dataclass, field

from priority_operator.sandbox import objects
from tests.support.plugin import quota
from tests.support.scenarios import IMPATIENT


@dataclass
class MoveScenario:
    """Like a `RandomScenario`. Each of the `steps` comes to rest first, which fixes where pods run."""

    steps: list
    rules: list
    changes: list
    expected: dict  # by "moved" and "evicted", how many pods of each workload
    lost_nodes: list = field(default_factory=list)

    @property
    def nodes(self):
        return [each for step in self.steps for each in step if each["kind"] == "Node"]

    @property
    def loss(self):
        return [flag for name in self.lost_nodes for flag in ("--lose-node", name)]


def _app(name, class_name, cpu, kind="Deployment", **options):
    return objects.workload(
        kind, objects.pod(name, class_name, cpu, age=600, tolerations=IMPATIENT, **options)
    )


def _pinned(*names):
    return [objects.pdb(name, {"app": name}, maxUnavailable=0) for name in names]


def a_chain():
    steps = [
        [objects.node("chain-a", 8), _app("a", "p10", 7)],
        [objects.node("chain-b", 7), _app("b", "p10", 5)],
    ]
    steps.append([objects.node("chain-c", 5)])
    return MoveScenario(steps, _pinned("a", "b"), [_app("urgent", "m60", 8)], {"moved": {"a": 1, "b": 1}})


def a_mixed_plan_after_a_lost_node():
    steps = [
        [objects.node("mixed-lost", 4), _app("urgent", "m60", 4)],
        [objects.node("mixed-a", 4), _app("web", "p20", 2), _app("batch", "p10", 2, "StatefulSet")],
        [objects.node("mixed-b", 2)],
    ]
    expected = {"moved": {"web": 1}, "evicted": {"batch": 1}}
    return MoveScenario(steps, _pinned("web"), [], expected, ["mixed-lost"])


def a_full_quota():
    steps = [
        [objects.node("quota-a", 4), _app("web", "p20", 2)],
        [objects.node("quota-b", 4), _app("batch", "p10", 4)],
        [objects.node("quota-c", 2)],
    ]
    full = quota("", {"pods": 3})
    del full["metadata"]["namespace"]
    rules = [full, objects.eviction_policy("first", asPreemptor={"moves": "First"})]
    return MoveScenario(steps, rules, [_app("urgent", "m60", 4)], {"evicted": {"batch": 1}})


def an_equal_that_is_evicted_first():
    steps = [[objects.node("equal-a", 4), _app("db", "m60", 2, "StatefulSet")], [objects.node("equal-b", 2)]]
    changes = [objects.eviction_policy("movable", asVictim={"movable": True}), _app("urgent", "m60", 4)]
    return MoveScenario(steps, [], changes, {"moved": {"db": 1}})


MOVE_SCENARIOS = (a_chain, a_mixed_plan_after_a_lost_node, a_full_quota, an_equal_that_is_evicted_first)
