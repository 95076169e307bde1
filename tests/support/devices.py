"""Sets up devices in a scene."""

import pytest

from priority_operator.sandbox import devices
from priority_operator.sandbox.programs import default_version

_VERSION = default_version()
HAS_DEVICES = _VERSION >= "1.34"
TAINT_GATES = "DRADeviceTaints=true" + ",DRADeviceTaintRules=true" * (_VERSION >= "1.35")
# The scheduler of 1.36.2 ignores new DeviceTaintRules, and crashes if a slice arrives while one exists.
SCHEDULER_APPLIES_TAINT_RULES = _VERSION != "1.36"
TAINT_RULE_API = "resource.k8s.io/" + (
    "v1" if _VERSION >= "1.37" else "v1beta2" if _VERSION == "1.36" else "v1alpha3"
)
needs_devices = pytest.mark.skipif(not HAS_DEVICES, reason="resource.k8s.io/v1 came with Kubernetes 1.34")


def gpu_node(scene, gpus=4, cpu=32, **options):
    if not scene.get("DeviceClass", devices.DRIVER):
        scene.create(devices.device_class())
    name = scene.node(cpu, **options)
    scene.create(devices.resource_slice(name, gpus(name) if callable(gpus) else gpus))
    return name


def gpus(scene, count=1, *expressions):
    """Fields of a pod's spec that claim so many."""
    name = f"gpus-{count}-{abs(hash(expressions))}"
    if not scene.get("ResourceClaimTemplate", name):
        scene.create(devices.claim_template(name, devices.claim_spec(devices.asking(count, *expressions))))
    return devices.from_template(name)


def on(node):
    """The scheduler must place a pod with claims, or nobody would allocate them."""
    return {"nodeSelector": {"kubernetes.io/hostname": node}}
