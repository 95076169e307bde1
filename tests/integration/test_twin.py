"""Where stock preemption runs more pods than the operator does, there is a true and named reason."""

import os
import sys

import pytest

from priority_operator.sandbox.install import Replica
from tests.support.twin.play import Round
from tests.support.twin.scenarios import Scenario

FIRST, COUNT = int(os.environ.get("TWIN_SEED", 0)), int(os.environ.get("TWIN_SCENARIOS", 36))
ROUND = 50  # scenarios on one control plane
PATIENCE = 120  # seconds without progress; it is used up only by a failure


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, ROUND))
def test_stock_is_ahead_only_for_a_reason_that_is_true_and_named(private, monkeypatch, first):
    monkeypatch.setenv("GOGC", "400")  # the control plane trades memory for time
    played = Round(map(Scenario, range(first, min(first + ROUND, FIRST + COUNT))))
    scene = private(stored=played.stored(), scheduler_qps=5000)
    scene.apply(*played.policies())
    operator = Replica(scene.sandbox)
    operator.start()
    operator.wait_until_leading()

    reports = played.play(scene, PATIENCE, lambda: operator.fetch("/metrics"))
    print("Outcomes:", dict(played.counts()), file=sys.stderr)
    assert not reports, "\n\n".join(reports)
    assert "Traceback" not in operator.log
