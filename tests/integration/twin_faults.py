"""The twin test catches each way that the first release strands a pod. Only `make test-twin` runs this."""

import pytest

from priority_operator.sandbox.install import Replica, keep_pods_out
from tests.support.release import FIRST_RELEASE, check_out_the_release
from tests.support.twin.play import Round
from tests.support.twin.scenarios import Scenario
from tests.support.twin.side import STRANDED

# On one control plane, these groups of themes would hide each other.
FAULTS = [
    {"host-ports", "anti-affinity", "repelled", "spread"},
    {"unready-node", "scheduler-name", "bystander", "overtaken"},
    {"small-victims"},
    {"lost-zone"},
]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("themes", FAULTS, ids=lambda themes: ",".join(sorted(themes)))
def test_the_faults_of_the_first_release_are_caught(private, monkeypatch, tmp_path, themes):
    seeds = range(4 if len(themes) > 1 else 1)
    played = Round(Scenario(seed, theme) for theme in sorted(themes) for seed in seeds)
    scene = private(installed=False, stored=played.stored(), scheduler_qps=5000)
    keep_pods_out(scene.sandbox)
    scene.kubectl("apply", "-k", check_out_the_release(tmp_path, FIRST_RELEASE) / "deploy")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "operator"))
    operator = Replica(scene.sandbox)
    operator.start(configurer=False)
    operator.wait_until_leading()

    print(*played.play(scene, patience=20), sep="\n\n")
    caught = [
        each for each in played.twins if each.ahead == "stock" and STRANDED in " ".join(each.managed.faults)
    ]
    assert {each.scenario.theme for each in caught} == themes
