"""Storage manifests. No volume controller runs, so they come ready bound."""

DRIVER = "disk.example.com"


def claim(name, size="1Gi", mode="ReadWriteOnce", annotations=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **spec},
    }


def volume(name, label=None, value=None, size="1Gi", mode="ReadWriteOnce", labels=None, **spec):
    if label:
        term = {"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    csi = {"driver": DRIVER, "volumeHandle": name}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"accessModes": [mode], "capacity": {"storage": size}, "csi": csi, **spec},
    }


def bound_claim(name, label=None, value=None, mode="ReadWriteOnce", labels=None):
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return volume(name, label, value, mode=mode, labels=labels), claim(
        name, mode=mode, annotations=bound, volumeName=name
    )


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def manifest(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}
