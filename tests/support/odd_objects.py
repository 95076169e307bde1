"""Odd objects that the API server accepts from any namespace, from a seed.

Each oddity takes a manifest, a text that no other object has, and a size from 0 to 1. At 1 it is as
large as the API server allows, or takes a good part of the 1.5 MB that etcd stores.
"""

import random

from priority_operator.sandbox import devices, objects
from tests.support import storage
from tests.support.offline import REQUIRED

HOST = "kubernetes.io/hostname"
TEXTS = ("", " ", "\0", "\n", "\u202e", "😀", "/", "/Job/", '"\\', "%s{}", "٣", "²", "-1", "1e999", "null")
QUANTITIES = ("0", "1n", "1e18", "8Ei", "9" * 5000, "0." + "0" * 5000 + "1", "1e300", "+.5", "123456789E")
TIMES = ("0000-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", "1969-12-31T23:59:59Z")
INT32 = 2**31 - 1


def _many(size, most):
    return range(max(1, round(size * most)))


def _long(own, size, most=240_000):
    return f"{random.Random(own).choice(TEXTS)}{own}".ljust(round(size * most), "x")


def _selector(own, size):
    values = [f"{own}-{n}" for n in _many(size, 5000)]
    expressions = [{"key": f"{own}-{n}", "operator": "DoesNotExist"} for n in _many(size, 1000)]
    return {"matchExpressions": [{"key": "app", "operator": "In", "values": values}, *expressions]}


def labels(manifest, own, size):
    manifest["metadata"]["labels"] = {f"{own}-{n}": "v" * (n % 64) for n in _many(size, 10_000)}


def owners(manifest, own, size):
    owner = {"apiVersion": "example.com/v1", "kind": _long(own, size), "name": _long(own, size), "uid": own}
    manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]


def managed_fields(manifest, own, size):
    deep = {}
    for _ in _many(size, 400):
        deep = {"f:a": deep}
    reason = {"f:conditions": {'k:{"type":"PodScheduled"}': {"f:reason": deep}}}
    entry = {"operation": "Update", "apiVersion": manifest["apiVersion"], "fieldsType": "FieldsV1"}
    manifest["metadata"]["managedFields"] = [
        entry | {"manager": f"m{n}", "time": time, "fieldsV1": {"f:status": reason}}
        for n, time in enumerate(TIMES)
    ]


def annotations(pod, own, size):
    draw = random.Random(own)
    names = [
        "scheduling.k8s.io/group-name",
        "kueue.x-k8s.io/pod-group-name",
        "kueue.x-k8s.io/pod-group-total-count",
        "batch.kubernetes.io/job-index-failure-count",
        *(f"priorityoperator.dev/{name}" for name in ("group-size", "group-min", "checkpointed-at")),
    ]
    pod["metadata"]["annotations"] = {name: draw.choice((*TEXTS, *TIMES, "9" * 5000)) for name in names}
    pod["metadata"]["annotations"][draw.choice(names)] = _long(own, size, 200_000)


def containers(pod, own, size):
    def container(name, n):
        amounts = {f"example.com/{name}": "1"}
        resources = {"requests": amounts, "limits": amounts}
        return {
            "name": name,
            "image": own,
            "resources": resources,
            **({"restartPolicy": "Always"} if n % 2 else {}),
        }

    pod["spec"]["initContainers"] = [container(f"{own}-{n}", n) for n in _many(size, 1000)]


def resource_names(pod, own, size):
    amounts = {f"example.com/{own}-{n}": str(n) for n in _many(size, 4000)}
    for side in pod["spec"]["containers"][0]["resources"].values():
        side |= amounts


def quantities(pod, own, size):
    amount = (
        max(QUANTITIES, key=lambda each: each.count("9"))
        if size == 1
        else random.Random(own).choice(QUANTITIES)
    )
    pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = amount


def tolerations(pod, own, size):
    pod["spec"]["tolerations"] = [{"key": f"{own}-{n}", "operator": "Exists"} for n in _many(size, 5000)]


def node_affinity(pod, own, size):
    numbers = [{"key": HOST, "operator": "Gt", "values": [each]} for each in ("9" * 63, "x", "0")]
    terms = [{}, {"matchExpressions": numbers}, _selector(own, size)]
    pod["spec"].setdefault("affinity", {})["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    pod["spec"]["nodeSelector"] = {f"{own}-{n}": "" for n in _many(size, 1000)}


def pod_terms(pod, own, size):
    terms = [
        {"topologyKey": f"{own}-{n}" if n % 2 else HOST, "labelSelector": {"matchLabels": {own: str(n)}}}
        | ({"namespaceSelector": {}} if n % 3 else {})
        for n in _many(size, 2000)
    ]
    terms += [{"topologyKey": HOST}, {"topologyKey": HOST, "labelSelector": _selector(own, size)}]
    for kind in ("podAffinity", "podAntiAffinity"):
        pod["spec"].setdefault("affinity", {})[kind] = {REQUIRED: terms}


def spread(pod, own, size):
    constraint = {"maxSkew": INT32, "minDomains": INT32, "whenUnsatisfiable": "DoNotSchedule"}
    keys = [HOST, *(_long(f"{own}-{n}", size, 100) for n in _many(size, 1000))]
    pod["spec"]["topologySpreadConstraints"] = [
        constraint | {"topologyKey": key, "labelSelector": {} if n % 2 else None}
        for n, key in enumerate(keys)
    ]


def ports(pod, own, size):
    listed = [{"containerPort": n + 1, "hostPort": n + 1} for n in _many(size, 2000)]
    listed[0]["hostIP"] = _long(own, size)
    pod["spec"]["containers"][0]["ports"] = listed


def volumes(pod, own, size):
    pod["spec"]["volumes"] = [
        {"name": "long", "persistentVolumeClaim": {"claimName": _long(own, size)}},
        {"name": "disk", "awsElasticBlockStore": {"volumeID": _long(own, size)}},
        {"name": "made", "ephemeral": {"volumeClaimTemplate": {"spec": storage.claim("")["spec"]}}},
        *storage.mounts(*(f"{own}-{n}" for n in _many(size, 2000))),
    ]


def device_claims(pod, own, size):
    pod["spec"]["resourceClaims"] = [
        {"name": f"c{n}", "resourceClaimName" if n % 2 else "resourceClaimTemplateName": f"{own}-{n}"}
        for n in _many(size, 2000)
    ]


def scalars(pod, own, size):
    pod["spec"]["terminationGracePeriodSeconds"] = 2**63 - 1 if size > 0.01 else -1
    pod["spec"]["containers"][0]["image"] = "x" + _long(own, size)


def pdb_selector(pdb, own, size):
    pdb["spec"]["selector"] = _selector(own, size)


def pdb_amounts(pdb, own, size):
    del pdb["spec"]["minAvailable"]
    draw = random.Random(own)
    pdb["spec"][draw.choice(("minAvailable", "maxUnavailable"))] = draw.choice((0, INT32, "0%", "100%", None))
    if size < 0.01:
        pdb["spec"]["selector"] = draw.choice(({}, None))


def failure_rules(job, own, size):
    codes = {"operator": "NotIn", "values": [*range(-INT32, -INT32 + 254), INT32]}
    patterns = [{"type": f"{own}-{n}", "status": "Unknown"} for n in range(20)]
    rules = [{"action": "FailJob", "onExitCodes": codes}, {"action": "Ignore", "onPodConditions": patterns}]
    job["spec"]["podFailurePolicy"] = {"rules": rules * round(size * 10)}


def job_counts(job, own, size):
    count = round(size * 10_000)
    job["spec"] |= {"completionMode": "Indexed", "completions": count, "parallelism": count}
    job["spec"] |= {"backoffLimit": INT32, "backoffLimitPerIndex": INT32, "suspend": True}


def volume_claim_fields(claim, own, size):
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": _long(own, size)}
    claim["spec"] |= {"volumeName": _long(own, size), "selector": _selector(own, size)}
    claim["spec"]["accessModes"] = ["ReadWriteOnce" for _ in _many(size, 5000)]
    requests = {f"example.com/{own}-{n}": "1" for n in _many(size, 4000)}
    claim["spec"]["resources"]["requests"] = requests | {"storage": "9" * len(_many(size, 5000))}


def device_requests(claim, own, size):
    def request(number):
        expressions = (
            f"device.driver != '{own}-{number}-{n}{'x' * round(size * 5000)}'" for n in _many(size, 4)
        )
        tolerations = [{"operator": "Exists", "key": f"{own}-{n}"} for n in _many(size, 16)]
        return devices.asking(2**62, *expressions, tolerations=tolerations)

    spec = claim["spec"].get("spec", claim["spec"])
    spec |= devices.claim_spec(*(request(n) if n % 8 else [request(n)] * 8 for n in _many(size, 16)))


def no_devices(claim, own, size):
    claim["spec"].get("spec", claim["spec"])["devices"] = {"requests": []} if size > 0.01 else {}


_OF_ANY_KIND = [labels, owners, managed_fields]
_OF_PODS = [annotations, containers, resource_names, quantities, tolerations, node_affinity, pod_terms]
_OF_PODS += [spread, ports, volumes, device_claims, scalars]
_KINDS = [
    (lambda name: objects.pod(name), _OF_PODS),
    (lambda name: objects.pdb(name, {"app": name}, minAvailable=1), [pdb_selector, pdb_amounts]),
    (lambda name: objects.job(objects.pod(name)), [failure_rules, job_counts]),
    (storage.claim, [volume_claim_fields]),
    (lambda name: devices.claim(name, devices.claim_spec()), [device_requests, no_devices]),
    (lambda name: devices.claim_template(name, devices.claim_spec()), [device_requests, no_devices]),
]
_SMALL_SIZES = (0, 0.004, 0.02, 0.06)  # on both sides of the operator's limits


def odd_objects(seed, mixed=6):
    """Of each kind: every oddity alone at its largest, and then `mixed` objects with several small ones."""
    draw = random.Random(seed)
    for kind, (make, own_oddities) in enumerate(_KINDS):
        oddities = [*_OF_ANY_KIND, *own_oddities]
        recipes = [[(each, 1)] for each in oddities]
        for _ in range(mixed * (4 if own_oddities is _OF_PODS else 1)):
            recipes.append([(each, draw.choice(_SMALL_SIZES)) for each in draw.sample(oddities, 3)])
        for number, recipe in enumerate(recipes):
            name = f"{recipe[0][0].__name__.replace('_', '-')}-{seed}-{kind}-{number}"
            manifest = make(name)
            for oddity, size in recipe:
                oddity(manifest, name, size)
            yield manifest
