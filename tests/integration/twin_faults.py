"""The twin test catches each way that the first release strands a pod, and moves against the policies.

Only `make test-twin` runs this.
"""

import pytest

from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica, keep_pods_out
from tests.support.release import FIRST_RELEASE, check_out_the_release
from tests.support.twin.judge import NOT_SPARED
from tests.support.twin.moves import AGAINST_THE_RULES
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


NEVER = {"asPreemptor": {"moves": "Never"}}
# By theme: the policy that the operator gets in place of the scenario's, and what the judge must say then.
MISLED = {
    "pinned-service": (NEVER, STRANDED),
    "moves-first": (NEVER, NOT_SPARED),
    "never-moves": ({"asPreemptor": {"moves": "First"}}, AGAINST_THE_RULES),
    "not-movable": ({"asPreemptor": {"moves": "First"}}, AGAINST_THE_RULES),
    "daemon-last": (
        {"asVictim": {"protected": True}, "podSelector": {"matchLabels": {"workload": "w1"}}},
        "last resort",
    ),
}


def test_an_operator_that_goes_by_other_policies_is_caught(private):
    played = Round(Scenario(seed, theme) for theme in MISLED for seed in range(4))
    scene = private(stored=played.stored(), scheduler_qps=5000)
    for twin in played.twins:
        name = twin.managed.namespace
        here = {"matchLabels": {"kubernetes.io/metadata.name": name}}
        scene.create(objects.eviction_policy(name, namespaceSelector=here, **MISLED[twin.scenario.theme][0]))
    operator = Replica(scene.sandbox)
    operator.start()
    operator.wait_until_leading()

    print(*played.play(scene, patience=20), sep="\n\n")
    caught = [
        each for each in played.twins if MISLED[each.scenario.theme][1] in " ".join(each.managed.faults)
    ]
    assert {each.scenario.theme for each in caught} == MISLED.keys()
