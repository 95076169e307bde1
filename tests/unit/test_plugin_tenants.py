"""Nothing that one namespace can store misleads, crashes or holds up the plugin's commands."""

import json
from functools import partial

import pytest
import yaml
from typer.testing import CliRunner

from priority_operator.analysis.explain import explanation
from priority_operator.analysis.inputs.kubectl_apply import LAST_APPLIED
from priority_operator.analysis.simulation import forecast, placer
from priority_operator.cli.plugin.main import app
from priority_operator.cli.plugin.options import Format
from priority_operator.cli.plugin.terminal import dump
from priority_operator.sandbox import objects
from priority_operator.sandbox.objects import node, priority_class
from tests.support.offline import ago, pdb, pending, running
from tests.support.plugin import write_snapshot


@pytest.fixture
def run(tmp_path):
    def run(cluster, *arguments, stdin=None):
        arguments = [*arguments, write_snapshot(tmp_path, *cluster), "-o", "json"]
        return json.loads(CliRunner().invoke(app, arguments, stdin, catch_exceptions=False).stdout)

    return run


def lease(namespace, holder, age):
    metadata = {"name": "priority-operator", "namespace": namespace}
    spec = {"holderIdentity": holder, "renewTime": ago(age)}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(("holder", "findings"), [("leader", 0), (None, 1)])
def test_a_tenants_lease_does_not_pass_for_the_operators(run, holder, findings):
    leases = [lease("priority-operator", holder, 0), lease("tenant", None if holder else "me", -86_400)]
    found = run([node("a"), running("a", 1, 1, "a"), priority_class("m", 9, True), *leases], "audit")
    assert sum(each["rule"] == "no-operator" for each in found["findings"]) == findings


@pytest.mark.parametrize("note", ["[" * 200_000, '{"spec": 1}', '{"spec": {"template": []}}'], ids=range(3))
def test_any_text_may_stand_in_a_workloads_last_applied_annotation(run, note):
    manifest = objects.workload("Deployment", objects.pod("web", "p1", 1, namespace="default"))
    stored = manifest | {"metadata": manifest["metadata"] | {"annotations": {LAST_APPLIED: note}}}
    cluster = [node("a"), running("a", 1, 1, "a"), stored]
    assert run(cluster, "simulate", "-f", "-", stdin=json.dumps(manifest))["answer"] == "yes"


@pytest.mark.parametrize(
    ("module", "command"), [(explanation, ["explain", "last"]), (placer, ["simulate", "--lose-node", "b"])]
)
def test_a_hopeless_gang_is_not_planned_for_each_of_its_pods(run, monkeypatch, module, command):
    def counting(decide, draft, pod, **options):
        planned.append(pod.name)
        return decide(draft, pod, **options)

    def plans_for(size):
        planned.clear()
        labels = ({"priorityoperator.dev/group": "gang", "index": str(index)} for index in range(size))
        gang = [pending(f"member-{each['index']}", 9, 8, labels=each) for each in labels]
        run([node("a"), node("b"), running("a", 1, 1, "a"), *gang, pending("last", 5, 8)], *command)
        return len(planned)

    planned = []
    for limit in ("_FEWEST_RUNS", "_MOST_RUNS"):
        monkeypatch.setattr(forecast, limit, 1)
    monkeypatch.setattr(module, "decide_for", partial(counting, module.decide_for))
    assert plans_for(30) == plans_for(3)


@pytest.mark.parametrize("form", [Format.json, Format.yaml])
def test_control_codes_are_escaped_in_json_and_yaml(capsysbinary, form):
    data = {"name": "a\x9b31m\u202eb", "lines": "高\n\\優\u2066"}
    dump(data, form)
    text = capsysbinary.readouterr().out.decode()
    assert yaml.safe_load(text) == data
    assert {each for each in text if not each.isascii()} == {"高", "優"}


def test_audit_names_only_the_classes_that_can_reach_a_pdbs_pods(run):
    cluster = [
        *(node(pool, 4, {"pool": pool}) for pool in ("cpu", "gpu")),
        *(running("web", 1, 1, "cpu", labels={"app": "web"}), pdb("web", {"app": "web"}, 1)),
        *(running("api", 5, 1, "cpu"), running("training", 9, 1, "gpu", nodeSelector={"pool": "gpu"})),
    ]
    (finding,) = run(cluster, "audit", "--rule", "pdb-exposed")["findings"]
    assert finding["message"].endswith("1 pod for p5")
    assert finding["fix"] == "kubectl priority adopt p5"
