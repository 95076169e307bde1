"""What Observe predicts is what adoption does."""

import itertools
import os
import sys

import pytest

from priority_operator.sandbox.install import Replica
from tests.support.observe.play import MEASURES, ObservedRound
from tests.support.observe.scenarios import Pool, growth, one_pdb

FIRST, COUNT = int(os.environ.get("OBSERVE_SEED", 14)), int(os.environ.get("OBSERVE_SCENARIOS", 5))
ROUND = 20  # scenarios on one control plane; with more, each takes far longer
PATIENCE = 120  # seconds without progress; they are used up only by a failure
TOLERANCE = 0.15


def play(private, scenarios):
    played = ObservedRound(scenarios)
    scene = private(stored=played.stored(), scheduler_qps=5000)
    scene.apply(*played.policies())
    operator = Replica(scene.sandbox)
    operator.start()
    operator.wait_until_leading()
    played.play(scene, PATIENCE)
    assert "Traceback" not in operator.log
    for name in list(scene.sandbox.processes.running):  # the next round needs the CPU
        scene.sandbox.processes.kill(name)
    print(*played.twins, sep="\n", file=sys.stderr)
    return played.twins


@pytest.mark.timeout(3600)
def test_the_predicted_victims_lost_work_and_waiting_pods_are_those_of_adoption(private, monkeypatch):
    monkeypatch.setenv("GOGC", "400")  # the control plane trades memory for time
    scenarios = [Pool(0, growth), Pool(0, one_pdb), *map(Pool, range(FIRST, FIRST + COUNT))]
    rounds = itertools.batched(scenarios, ROUND, strict=False)
    grown, shielded, *pairs = (pair for each in rounds for pair in play(private, each))

    sums = {
        name: [sum(each.predicted[name] for each in pairs), sum(each.adopted[name] for each in pairs)]
        for name in MEASURES
    }
    for name, (predicted, adopted) in sums.items():
        print(f"{name}: {predicted:g} predicted, {adopted:g} after adoption", file=sys.stderr)
    print(f"the scheduler's retries: {sum(each.retries for each in pairs)}", file=sys.stderr)

    assert not {str(each): each.faults for each in (grown, shielded, *pairs) if each.faults}
    for pair, victims, waiting in ((grown, 12, 0), (shielded, 2, 8)):
        assert (pair.predicted["victims"], pair.predicted["left waiting"]) == (victims, waiting)
        assert pair.predicted == pytest.approx(pair.adopted, rel=TOLERANCE)
    for name, (predicted, adopted) in sums.items():
        assert adopted > 0
        assert predicted == pytest.approx(adopted, rel=TOLERANCE), name
