"""The worked example in the manual gives the planner's own numbers."""

import re
from pathlib import Path

import pytest

from priority_operator.model.groups import GROUP_LABEL
from priority_operator.planner.cost.damage import SLOW_AFTER, damage, wait_cost_per_second
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.draft import Draft
from priority_operator.sandbox.objects import node
from tests.support.offline import NOW, cluster_of, decision, pdb, pending, running, victims

PAGE = Path(__file__).parents[2] / "docs/preemption.md"
HOUR = 3600


def example():
    training = {"labels": {GROUP_LABEL: "train"}}
    return cluster_of(
        *(node(name, cpu=4) for name in "abcde"),
        *(running(f"higher-{name}", 2000, 2, name) for name in "abde"),
        running("cache", 500, 2, "a"),
        running("database", 100, 2, "b", labels={"app": "database"}),
        pdb("database", {"app": "database"}, 0),
        *(running(f"train-{index}", 100, 2, "c", 3 * HOUR, "Job/train", **training) for index in (0, 1)),
        running("backup", 100, 2, "d", 360, "Job/backup", terminationGracePeriodSeconds=600),
        *(running(f"etl-{index}", 100, 1, "e", HOUR, "Job/etl") for index in (0, 1)),
        pending("payments", 1000, 2),
    )


def test_the_table_of_damage_is_true_and_its_least_row_is_chosen():
    table = re.findall(r"^\| \w \| (`.*`) \| (\S+) \| \S+ \| (\S+) \| (\d\.\d+) \|$", PAGE.read_text(), re.M)
    assert len(table) == 3
    draft, damage_by_victims = Draft(example(), NOW), {}
    for names, *stated in table:
        pods = [draft.cluster.pods[f"default/{name}"] for name in re.findall(r"`(.*?)`", names)]
        rows = [draft.running.rows[pod.uid] for pod in pods]
        lost = sum(each.lost_work for each in losses(draft).victims(rows))
        wait = min(SLOW_AFTER, max(pod.template.lifecycle.grace for pod in pods)) * wait_cost_per_second(0.5)
        total = damage_by_victims[tuple(pod.name for pod in pods)] = damage(draft).of_victims(rows) + wait
        assert list(map(float, stated)) == pytest.approx([lost, wait, total], abs=0.0051)
    assert tuple(victims(decision(example(), "payments"))) == min(
        damage_by_victims, key=damage_by_victims.get
    )
