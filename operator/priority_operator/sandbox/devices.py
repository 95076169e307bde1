"""Manifests of devices and of claims on them, shaped as NVIDIA's DRA driver publishes them."""

from typing import Any

from priority_operator.model.devices.claims import FINALIZER
from priority_operator.model.devices.slices import API
from priority_operator.sandbox.objects import Object

DRIVER = "gpu.nvidia.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_MODELS = {
    "A100": ("NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40Gi"),
    "H100": ("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81559Mi"),
    "B200": ("NVIDIA B200", "Blackwell", "10.0.0", "183359Mi"),
}


def _manifest(kind: str, name: str, spec: Object, namespace: str = "") -> Object:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec}


def selectors(*expressions: str) -> list[Object]:
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name: str = DRIVER, driver: str = DRIVER, **spec: Any) -> Object:
    whole_gpus = f"device.driver == '{driver}' && device.attributes['{driver}'].type == 'gpu'"
    return _manifest("DeviceClass", name, {"selectors": selectors(whole_gpus), **spec})


def gpu(node: str, index: int, model: str = "H100", per_root: int = 4, **fields: Any) -> Object:
    product, architecture, capability, memory = _MODELS[model]
    texts = {
        "type": "gpu",
        "brand": "Nvidia",
        "productName": product,
        "architecture": architecture,
        "uuid": f"GPU-{node}-{index}"[-64:],
        "resource.kubernetes.io/pciBusID": f"0000:{16 * index:02x}:00.0",
        PCIE_ROOT: f"pci0000:{index // per_root:02x}",
    }
    versions = {
        "cudaComputeCapability": capability,
        "cudaDriverVersion": "13.0.0",
        "driverVersion": "580.95.5",
    }
    attributes = {name: {"string": each} for name, each in texts.items()}
    attributes |= {name: {"version": each} for name, each in versions.items()}
    return {
        "name": f"gpu-{index}",
        "attributes": attributes,
        "capacity": {"memory": {"value": memory}},
        **fields,
    }


def resource_slice(
    node: str, devices: int | list[Object], driver: str = DRIVER, name: str = "", **pool: Any
) -> Object:
    listed = [gpu(node, index) for index in range(devices)] if isinstance(devices, int) else devices
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1, **pool}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": listed}
    return _manifest("ResourceSlice", name or f"{node}-{driver}", spec)


def taint_rule(name: str, effect: str = "NoSchedule", api: str = API, **selector: str) -> Object:
    spec = {"deviceSelector": selector, "taint": {"key": "faulty", "effect": effect}}
    return _manifest("DeviceTaintRule", name, spec) | {"apiVersion": api}


def asking(count: int = 1, *expressions: str, class_name: str = DRIVER, **fields: Any) -> Object:
    """The body of a request. A count of 0 asks for all."""
    amount = {"allocationMode": "ExactCount", "count": count} if count else {"allocationMode": "All"}
    return {"deviceClassName": class_name, "selectors": selectors(*expressions), **amount, **fields}


def claim_spec(*requests: Object | list[Object], matching: str = "") -> Object:
    """A list stands for `firstAvailable`."""
    named = [
        {"name": f"r{index}", "exactly": each}
        if isinstance(each, dict)
        else {"name": f"r{index}", "firstAvailable": [{"name": f"s{n}", **one} for n, one in enumerate(each)]}
        for index, each in enumerate(requests)
    ]
    return {"devices": {"requests": named, "constraints": [{"matchAttribute": matching}] if matching else []}}


def claim(name: str, spec: Object, namespace: str = "") -> Object:
    return _manifest("ResourceClaim", name, spec, namespace)


def claim_template(name: str, spec: Object, namespace: str = "") -> Object:
    return _manifest("ResourceClaimTemplate", name, {"spec": spec}, namespace)


def from_template(name: str) -> Object:
    """Fields of a pod's spec, as is `sharing`."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def sharing(name: str) -> Object:
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}


def allocation(node: str, indexes: list[int], users: list[Object], driver: str = DRIVER) -> Object:
    """A claim's status, for pods that have their UIDs."""
    results = [{"request": "r0", "driver": driver, "pool": node, "device": f"gpu-{each}"} for each in indexes]
    only_there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "allocation": {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [only_there]},
            # From 1.36, a scheduler that adds a user tries to fill this in, which the API server refuses.
            "allocationTimestamp": "2026-01-01T00:00:00Z",
        },
        "reservedFor": [
            {"resource": "pods", "name": each["metadata"]["name"], "uid": each["metadata"]["uid"]}
            for each in users
        ],
    }


def made_for(pod: Object, indexes: list[int], driver: str = DRIVER) -> Object:
    """The allocated claim of a running pod that names a template. The pod's status is made to name it."""
    metadata, name = pod["metadata"], f"{pod['metadata']['name']}-gpu"
    pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
    made = claim(name, claim_spec(asking(len(indexes))), metadata["namespace"])
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    made["metadata"] |= {"finalizers": [FINALIZER], "ownerReferences": [owner | {"controller": True}]}
    return made | {"status": allocation(pod["spec"]["nodeName"], indexes, [pod], driver)}
