"""`kubectl priority lint`, through its command line."""

import json
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from priority_operator.cli.plugin.main import app
from priority_operator.sandbox import objects
from tests.support.pasted import ACCEPTED, MISREAD, MISTAKES, priority_class
from tests.support.plugin import BIN, answer, plugin
from tests.support.policies import long_selector


def lint(text, *arguments):
    found = answer("lint", "-", *arguments, stdin=text, exits=1)["findings"]
    return [(each["line"], each["rule"]) for each in found]


def test_pasted_mistakes_are_all_named_with_file_line_and_fix(tmp_path):
    for index, (text, *_) in enumerate(MISTAKES + MISREAD):
        (tmp_path / f"{index:02}.yaml").write_text(text.replace("name: high", f"name: high-{index}"))
    findings = answer("lint", tmp_path, exits=1)["findings"]
    assert [(each["file"], each["line"], each["rule"]) for each in findings] == [
        (str(tmp_path / f"{index:02}.yaml"), line, rule)
        for index, (_, line, rule, _) in enumerate(MISTAKES + MISREAD)
    ]
    for finding, (*_, fix) in zip(findings, MISTAKES + MISREAD, strict=True):
        assert fix in finding["fix"]


def test_what_kubectl_accepts_is_accepted():
    text = "\n---\n".join(
        each.replace("name: high", f"name: high-{n}") for n, (each, _) in enumerate(ACCEPTED)
    )
    assert plugin("lint", "-f", "-", stdin=text).stdout == ""


@pytest.mark.parametrize(
    ("spec", "message", "fix"),
    [
        ("asPreemptor: {moves: first}", 'spec.asPreemptor.moves is "first"', "write First"),
        ("asPreemptor: {moves: when-blocked}", 'moves is "when-blocked"', "write WhenBlocked"),
        ("asPreemptor: {moves: off}", "moves is false", "write First or Never or WhenBlocked"),
        ("asVictim: {movable: 'true'}", 'spec.asVictim.movable is "true"', "without quotes"),
        ("asVictim: {movable: Never}", 'movable is "Never"', "write true or false"),
        ("asVictim: {moveable: true}", "spec.asVictim.moveable", "no such field"),
    ],
)
def test_bad_values_of_the_fields_on_moves_are_named(spec, message, fix):
    head = "apiVersion: priorityoperator.dev/v1alpha1\nkind: EvictionPolicy\nmetadata: {name: a}\nspec:\n  "
    good = head.replace("name: a", "name: b") + "asPreemptor: {moves: First}\n  asVictim: {movable: false}"
    result = CliRunner().invoke(app, ["lint", "-", "-o", "json"], f"{head}{spec}\n---\n{good}")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["line"], finding["rule"]) == (5, "invalid-policy")
    assert message in finding["message"] and fix in finding["fix"]


def test_rules_across_files_and_formats(tmp_path):
    (tmp_path / "deep").mkdir()
    classes = [objects.priority_class("a", 1, globalDefault=True), objects.priority_class("high", 9)]
    (tmp_path / "a.json").write_text(
        json.dumps({"kind": "List", "apiVersion": "v1", "items": classes}, indent="\t")
    )
    others = [
        objects.priority_class("b", 2, globalDefault=True),
        objects.priority_class("high", 10),
        objects.priority_class("system-x", 1),
        objects.priority_class("half-adopted", 1, managed=True, preemptionPolicy="PreemptLowerPriority"),
        objects.namespace("dev", tier="dev"),
        objects.priority_policy("dev", namespaceSelector={"matchLabels": {"tier": "dev"}}, maxPriority=5),
        objects.workload("Deployment", objects.pod("refused", "high", namespace="dev")),
        objects.workload("Deployment", objects.pod("fine", "high", namespace="prod")),
        objects.pod("typo", "hihg"),
        objects.pod("system", "system-node-critical", namespace="kube-system"),
        {
            "apiVersion": "batch.volcano.sh/v1alpha1",
            "kind": "Job",
            "spec": {"priorityClassName": "unrelated"},
        },
    ]
    (tmp_path / "deep" / "b.yml").write_text(yaml.safe_dump_all(others))
    assert [each["rule"] for each in answer("lint", tmp_path, exits=1)["findings"]] == [
        *(
            "second-default",
            "conflicting-class",
            "reserved-name",
            "managed-not-never",
            "policy-breach",
            "unknown-class",
        )
    ]


def test_pods_are_held_to_their_classes_in_custom_resources_too():
    template = objects.pod("web", "high", preemptionPolicy="PreemptLowerPriority", priority=9)
    rollout = objects.workload("Deployment", template) | {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
    }
    old = objects.workload("Deployment", template) | {"apiVersion": "extensions/v1beta1"}
    text = yaml.safe_dump_all([objects.priority_class("high", 9, managed=True), rollout, old])
    assert [rule for _, rule in lint(text)] == ["class-mismatch", "invalid-value"]


def test_input_with_nothing_to_check_is_no_success():
    for text in ("", "# rendering failed\n---\n", "replicas: 3\n---\nError: no such chart"):
        assert "no Kubernetes objects" in plugin("lint", "-", stdin=text, exits=2).stderr
    assert lint(json.dumps([objects.priority_class("a", 1)])) == [(1, "unreadable-file")]


def test_a_policy_that_is_too_long_to_enforce_is_a_finding():
    policy = objects.priority_policy("long", namespaceSelector=long_selector(150_000), maxPriority=1)
    assert lint(json.dumps(policy)) == [(1, "invalid-policy")]


def test_every_error_in_a_policy_is_reported_at_its_line():
    text = """apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata: {name: a}
spec:
  mode: observe
  podSelector:
    matchExpressions:
      - {key: app, operator: In}
  asVictim:
    minRunTime: 30
    protect: true
  asPreemptor:
    waitFor: 2 minutes
  budget:
"""
    assert lint(text) == [(line, "invalid-policy") for line in (5, 8, 10, 11, 13)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_gives_the_same_result(tmp_path, encoding):
    text = "# Größe\n---\n---\n" + priority_class("value: 1.5e9") + "--- # end\n"
    (tmp_path / "a.yaml").write_text(text, encoding, newline="\r\n")
    assert ":7: 1500000000 is above" in plugin("lint", tmp_path, exits=1).stdout


def test_other_scripts_survive_an_ascii_locale():
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    assert "gr\\xf6" in plugin("lint", "-", stdin=priority_class("größe: 1"), exits=1, **ascii_only).stdout


def test_a_broken_document_hides_nothing_after_it():
    assert lint("a: [\n---\n" + priority_class("value: x")) == [(2, "unreadable-file"), (6, "invalid-value")]


def test_anchors_merges_and_streams_of_json_are_read():
    shared = "kind: PriorityClassList\napiVersion: scheduling.k8s.io/v1\nitems:\n- &a {metadata: {name: a}}\n"
    assert lint(shared + "- {<<: *a, value: 5}\n") == [(5, "conflicting-class")]
    stream = (
        json.dumps(objects.priority_class(name, 1, globalDefault=True, description="🙂")) for name in "ab"
    )
    assert lint("\n".join(stream)) == [(2, "second-default")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases expand",
        ),
        ("a: &a [*a]", "no anchor"),
        ("[" * 200_000, "nest"),
        ('{"a":' * 200_000, "nest"),
        ("- " * 200, "nested more than 100"),
        ("a: \x01", "control characters"),
    ],
    ids=["alias bomb", "alias cycle", "deep YAML", "deep JSON", "deep blocks", "binary"],
)
def test_hostile_input_is_refused_with_its_cause(text, cause):
    assert cause in plugin("lint", "-", stdin=text, exits=1).stdout


def test_oversized_and_missing_files_are_errors_and_the_rest_is_still_checked(tmp_path):
    with (tmp_path / "huge.yaml").open("w") as huge:
        huge.truncate(65 * 2**20)
    (tmp_path / "latin.yaml").write_bytes("a: b\nc: Größe".encode("latin-1"))
    result = plugin("lint", tmp_path, tmp_path / "absent.yaml", exits=2)
    assert "limit of 64 MiB" in result.stderr
    assert "absent.yaml: No such file" in result.stderr
    assert "latin.yaml:2: the text is not UTF-8" in result.stdout


def test_ci_formats_and_control_codes(tmp_path):
    path = tmp_path / "a,b.yaml"
    path.write_text(priority_class('"\\e[2J\\n::x": 1'))
    assert "\x1b" not in plugin("lint", path, exits=1).stdout
    (annotation,) = plugin("lint", path, "-o", "github", exits=1).stdout.splitlines()
    assert annotation.startswith(f"::error file={tmp_path}/a%2Cb.yaml,line=4,title=unknown-field::")
    (run,) = json.loads(plugin("lint", path, "-o", "sarif", exits=1).stdout)["runs"]
    assert run["results"][0]["locations"][0]["physicalLocation"]["region"] == {"startLine": 4}
    assert run["results"][0]["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]


def test_the_pre_commit_hook_runs_as_declared(tmp_path, request):
    (hook,) = yaml.safe_load((request.config.rootpath / ".pre-commit-hooks.yaml").read_text())
    (tmp_path / "a.yaml").write_text(priority_class("value: x"))
    program, *arguments = hook["entry"].split()
    assert hook["language"] == "script"  # so pre-commit looks for the program in the hook's repository
    command = [request.config.rootpath / program, *arguments, *hook["args"]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "a.yaml" in result.stdout) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["ex"], "explain"), (["simulate", "--lose-z"], "--lose-zone"), (["lint", "-o", "sa"], "sarif")],
)
def test_kubectl_gets_completions(words, expected):
    assert (
        subprocess.check_output([BIN / "kubectl_complete-priority", *words], text=True) == f"{expected}\n:4\n"
    )
