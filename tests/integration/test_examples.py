"""Each example does what its first lines say."""

from pathlib import Path

import pytest
import yaml

from priority_operator.sandbox.objects import job, pod
from tests.support.devices import gpu_node, gpus, needs_devices
from tests.support.kube import until
from tests.support.moves import moves_of, service
from tests.support.plugin import plugin

EXAMPLES = Path(__file__).parents[2] / "examples"
GPU = {"nvidia.com/gpu": "1"}


def apply(scene, name):
    path = EXAMPLES / f"{name}.yaml"
    scene.kubectl("apply", "-f", path, f"--namespace={scene.namespace}")
    for each in yaml.safe_load_all(path.read_text()):
        if each["kind"].endswith("Policy"):
            scene.settled(each["kind"], each["metadata"]["name"])


def test_all_examples_lint_clean_together():
    assert plugin("lint", EXAMPLES).stdout == ""


def test_dev_and_prod(scene):
    dev, prod = scene.new_namespace(tier="dev"), scene.new_namespace(tier="prod")
    apply(scene, "dev-and-prod")
    assert scene.run("experiment", "", 4, scene.node(), namespace=dev)["spec"]["priority"] == 100
    until(lambda: not scene.admits(pod("impostor", "prod", namespace=dev)))
    scene.submit("shop", cpu=4, namespace=prod)
    scene.running("shop", prod)
    assert scene.evicted() == ["experiment"]


def test_tenants(scene):
    ours, theirs = scene.new_namespace(tenant="a"), scene.new_namespace(tenant="b")
    apply(scene, "tenants")
    scene.run("their-batch", "", 4, scene.node(), namespace=theirs)
    scene.run("our-batch", "", 4, scene.node(), namespace=ours, age=9999)
    scene.submit("urgent", "tenant-high", 4, namespace=ours)
    scene.running("urgent", ours)
    assert scene.evicted() == ["our-batch"]


def test_gpu_training(scene):
    apply(scene, "gpu-training")
    for name, age in (("just-started", 60), ("checkpointed", 3600)):
        scene.run(
            name,
            "training",
            1,
            scene.node(resources=GPU),
            age=age,
            requests=GPU,
            labels={"workload": "training"},
        )
    scene.submit("model", "inference", 1, requests=GPU)
    scene.running("model")
    assert scene.evicted() == ["checkpointed"]


@needs_devices
def test_devices(scene):
    node = gpu_node(scene, 2)
    for name in ("one", "other"):
        scene.submit(name, "p1", **gpus(scene, 1))
        scene.running(name)
    apply(scene, "devices")
    assert until(lambda: scene.replicas("model-server"))[0]["spec"]["nodeName"] == node
    assert sorted(scene.evicted()) == ["one", "other"]


def test_autoscaled(scene):
    scene.run("batch", "", 4, scene.node())
    scene.node(cpu=2)
    apply(scene, "autoscaled")
    until(lambda: scene.replicas("placeholder"))
    scene.submit("first", "service", 2)
    scene.running("first")
    until(lambda: scene.replicas("placeholder", phase="Pending"))
    scene.submit("patient", "service", 4)
    scene.refused_for("patient", "autoscaler")
    scene.submit("hurried", "service", 4, labels={"urgent": "true"})
    scene.running("hurried")


@pytest.mark.parametrize(
    ("class_name", "labels", "outcome"),
    [
        ("p2", {}, ("web", "ReplacementFirst")),
        ("p2", {"movable": "false"}, ("batch", "Evicted")),
        ("urgent", {}, ("batch", "Evicted")),
        ("urgent", {"movable": "true"}, ("web", "ReplacementFirst")),
    ],
)
def test_moves(scene, class_name, labels, outcome):
    apply(scene, "moves")
    scene.node(4)
    until(lambda: scene.admits(pod("probe", "urgent")))
    service(scene, "web", class_name, labels=labels)
    scene.classes("p1")
    scene.create(job(pod("batch", "p1", 4, scene.node(4), age=3600)))
    until(lambda: scene.replicas("batch"))
    scene.node(2)
    scene.let_the_operator_catch_up()
    scene.submit("large", "urgent", 4)
    assert moves_of(scene.record("large")) == [outcome]
