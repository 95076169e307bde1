"""Prometheus's own promtool checks the alert rules, and that each fires when it should and only then."""

import json
import subprocess

import pytest
import yaml

from tests.support.helm import CHART
from tests.support.promtool import promtool

FILE = CHART / "monitoring" / "alerts.yaml"
RULES = {
    rule["alert"]: rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]
}
MINUTES = 30

# One replica, by minute, in promtool's notation: `0+1x30` rises by one. A bare number holds throughout.
HEALTHY = {
    "leader": 1,
    "managed_pending_pods": 1,
    "view_fresh": 1,
    "view_age_seconds": 20,
    'waiting_pods{reason="Insufficient"}': 1,
    'held_back_seconds{reason="PDB"}': 599,
    "forbidden_requests_total": 3,
    "unreadable_policies": 0,
    "flagged_classes": 0,
    "unenforced_policies": 0,
    "missing_admission_parts": 0,
}
# Each way in which an alert fires, as a change to the above. None takes a series away.
FIRING = {
    "PriorityOperatorDown": [dict.fromkeys(HEALTHY)],
    "PriorityOperatorNoLeader": [{"leader": 0}],
    "PriorityOperatorStaleView": [{"view_fresh": 0}, {"view_age_seconds": 90}],
    "PriorityOperatorPodHeldBack": [{'held_back_seconds{reason="PDB"}': f"0+60x{MINUTES}"}],
    "PriorityOperatorTriesExhausted": [{'waiting_pods{reason="TriesExhausted"}': 1}],
    "PriorityOperatorLacksPermission": [{"forbidden_requests_total": f"0+1x{MINUTES}"}],
    "PriorityOperatorInvalidObjects": [{"unreadable_policies": 1}, {"flagged_classes": 1}],
    "PriorityOperatorNotEnforcing": [{"unenforced_policies": 1}, {"missing_admission_parts": 1}],
}


def run_promtool(*arguments):
    result = subprocess.run([promtool(), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def expect_firing(folder, changes, alerts):
    series = [
        {
            "series": f"priority_operator_{name}",
            "values": values if isinstance(values, str) else f"{values}+0x{MINUTES}",
        }
        for name, values in (HEALTHY | changes).items()
        if values is not None
    ]
    check = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{MINUTES}m",
        "exp_samples": [{"labels": f'{{alertname="{each}"}}', "value": 1} for each in alerts],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (folder / "case.json").write_text(json.dumps({"rule_files": [str(FILE)], "tests": [case]}))
    run_promtool("test", "rules", folder / "case.json")


def test_the_rules_are_valid():
    run_promtool("check", "rules", FILE)


def test_no_alert_fires_for_a_healthy_operator(tmp_path):
    expect_firing(tmp_path, {}, [])


@pytest.mark.parametrize("alert", sorted(RULES.keys() | FIRING.keys()))
def test_an_alert_fires_alone_in_each_of_its_cases(alert, tmp_path):
    assert FIRING.get(alert), "give this alert a case in FIRING"
    for changes in FIRING[alert]:
        expect_firing(tmp_path, changes, [alert])
