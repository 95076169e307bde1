"""`lint --live` finds fault with a generated class or pod exactly where the API server refuses it."""

import os
import random

import pytest
import yaml

from priority_operator.sandbox import objects
from tests.support.kube import until
from tests.support.plugin import answer, plugin

COUNT = int(os.environ.get("LINT_CASES", "40"))
POLICIES = ("Never", "PreemptLowerPriority")
LEFT_OUT = object()


def some(rng, **choices):
    return {
        field: value for field, values in choices.items() if (value := rng.choice(values)) is not LEFT_OUT
    }


def a_class(name, **fields):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        **fields,
    }


def written_class(rng, name, may_be_default):
    manifest = a_class(
        name,
        **some(rng, value=(5, 5, 5, 6, LEFT_OUT), preemptionPolicy=(*POLICIES, LEFT_OUT, LEFT_OUT, None)),
    )
    oddities = [
        *({"value": each} for each in (-(2**31), -(2**31) - 1, 10**9, 10**9 + 1, "5", 5.5, True, None)),
        *({"globalDefault": each} for each in ("true", False, may_be_default, may_be_default)),
        *({"metadata": {"name": each}} for each in (f"system-{name}", name.upper(), f"{name}_", f"{name}.x")),
        *({"preemptionPolicy": "never"}, {"description": 5}, {"priority": 5}, {"spec": {"value": 5}}),
    ]
    return manifest | (rng.choice(oddities) if rng.random() < 0.4 else {})


def written_pod(rng, name, classes):
    return objects.pod(
        name,
        rng.choice((*classes, "", "", "missing", "system-node-critical", "Not_a_name")),
        **some(
            rng,
            priority=(0, 5, 7, 2_000_001_000, "5", *[LEFT_OUT] * 7),
            preemptionPolicy=(*POLICIES, *POLICIES, "never", *[LEFT_OUT] * 6),
        ),
    )


def compare(scene, manifests, folder):
    folder.mkdir()
    for each in manifests:
        (folder / f"{each['metadata']['name']}.yaml").write_text(yaml.safe_dump(each))
    flags = ("-n", scene.namespace, "-f", folder)
    result = scene.kubectl("apply", "--dry-run=server", "-o", "name", *flags, check=False)
    accepted = {line.partition("/")[2] for line in result.stdout.split()}
    findings = answer("lint", "--live", *flags, exits=1, KUBECONFIG=scene.kubeconfig)["findings"]
    for each in manifests:
        name = each["metadata"]["name"]
        found = [finding for finding in findings if finding["file"] == str(folder / f"{name}.yaml")]
        assert (name in accepted) == (not found), (each, found, result.stderr)
    assert len(manifests) / 6 < len(accepted) < len(manifests) * 5 / 6


@pytest.mark.parametrize("with_default", [False, True])
def test_lint_agrees_with_a_dry_run_on_the_server(scene, tmp_path, with_default):
    rng = random.Random(with_default)
    names = [f"class-{number}" for number in range(COUNT)]
    stored = [
        a_class(name, value=5, **some(rng, preemptionPolicy=(*POLICIES, LEFT_OUT))) for name in names[::2]
    ]
    # kubectl removes a field only if it once applied it.
    scene.apply(*stored[::2])
    scene.create(*stored[1::2])
    if with_default:
        scene.create(a_class("default", value=7, globalDefault=True, preemptionPolicy="Never"))
        until(lambda: scene.admits(objects.pod("probe"))["spec"]["priority"] == 7)
        scene.policy(objects.priority_policy("some", allowedClasses=names[:8:2]))
        until(lambda: not scene.admits(objects.pod("probe", names[8])))
    classes = [written_class(rng, name, with_default) for name in names]
    compare(scene, classes, tmp_path / "classes")
    pods = [written_pod(rng, f"pod-{number}", names[:12:2]) for number in range(2 * COUNT)]
    compare(scene, pods, tmp_path / "pods")


@pytest.mark.parametrize("applied_before", [{}, {"preemptionPolicy": "PreemptLowerPriority"}])
def test_a_class_file_without_a_policy_still_applies_after_adopt(scene, tmp_path, applied_before):
    live, manifest = {"KUBECONFIG": scene.kubeconfig, "XDG_STATE_HOME": tmp_path}, a_class("shop", value=5)
    scene.apply(manifest | applied_before)
    plugin("adopt", "shop", "--yes", **live)
    plugin("lint", "--live", "-", stdin=yaml.safe_dump(manifest), **live)
    scene.apply(manifest)
    assert scene.get("PriorityClass", "shop")["preemptionPolicy"] == "Never"
