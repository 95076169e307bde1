"""Small seeded clusters that each lean on a few scheduling rules.

Every label key carries the case's name, so that many cases can share one control plane.
"""

import random
from dataclasses import dataclass, field

from priority_operator.sandbox import objects
from priority_operator.sandbox.programs import default_version
from tests.support import storage

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CLASSES = [objects.priority_class(f"p{value}", value) for value in (1, 2, 3, 50, 90)]
CLASSES += [objects.priority_class(f"m{value}", value, managed=True) for value in (3, 50, 90)]
_AMOUNTS = {
    "memory": (
        ("1Gi", "1073741824", "1.1e9"),
        ("256Mi", "0.25Gi", "268435456500m", "536871k", "5e8", "512Mi"),
    ),
    "ephemeral-storage": (("10G",), ("3G", "5000M", "7G")),
    "hugepages-2Mi": (("8Mi",), ("2Mi", "4Mi", "6Mi")),
    "example.com/gpu": (("2", "3"), ("1", "2")),
}


@dataclass
class Case:
    seed: int
    repertoire: list | None = None  # in place of `FEATURES`
    others: list = field(default_factory=list)
    statuses: dict = field(default_factory=dict)  # by kind and name
    terminating: list = field(default_factory=list)
    nominees: list = field(default_factory=list)
    allocations: list = field(default_factory=list)  # each a claim, its devices' indexes, and its pods

    def __post_init__(self):
        self.rng = rng = random.Random(self.seed)
        self.name = name = f"case-{self.seed}"
        self.zone, self.host, self.app = f"{name}/zone", f"{name}/host", f"{name}/app"
        self.namespaces = [objects.namespace(name + each, **{name: each or "home"}) for each in ("", "x")]
        self.nodes = [self._node(index) for index in range(rng.randint(1, 4))]
        self.pods = [self._running(node, index) for node in self.nodes for index in range(rng.randint(1, 3))]
        self.pod = objects.pod(
            "preemptor", "m50", "100m", namespace=name, labels=self._labels(), nodeSelector={name: "yes"}
        )
        self.spec = self.pod["spec"]
        features = self.repertoire or FEATURES
        first = features[self.seed % len(features)]
        self.features = dict.fromkeys([first, *rng.sample(features, rng.choice((0, 0, 1, 2)))])
        for feature in self.features:
            feature(self)

    def __str__(self):
        return f"{self.name} ({', '.join(each.__name__ for each in self.features)})"

    def _node(self, index):
        name = f"{self.name}-{index}"
        labels = {self.name: "yes", self.host: name, f"{self.name}/size": str(index)}
        if self.rng.random() < 0.9:
            labels[self.zone] = self.rng.choice("abc")
        return objects.node(name, 4, labels)

    def _running(self, node, index):
        on, rng = node["metadata"]["name"], self.rng
        namespace = self.name + rng.choice(("", "", "", "x"))
        class_name = rng.choice(("p1", "p1", "p2", "p3", "p50", "p90"))
        return objects.pod(
            f"{on}-{index}",
            class_name,
            rng.choice(("500m", 1, 1.25)),
            on,
            namespace=namespace,
            labels=self._labels(),
        )

    def _labels(self):
        return {self.app: self.rng.choice("aab"), "revision": self.rng.choice("12")}

    def some(self, items, chance=0.6):
        return [each for each in items if self.rng.random() < chance]

    def node_name(self):
        return self.rng.choice(self.nodes)["metadata"]["name"]

    def selector(self):
        app = self.rng.choice("aab")
        expression = {
            "key": self.app,
            **self.rng.choice(({"operator": "Exists"}, {"operator": "In", "values": [app]})),
        }
        return self.rng.choice(({"matchLabels": {self.app: app}}, {"matchExpressions": [expression]}))

    def terms(self):
        def term():
            scope = self.rng.choice(
                (
                    {},
                    {},
                    {"namespaces": [self.name + "x"]},
                    {"namespaceSelector": {}},
                    {"namespaceSelector": {"matchLabels": {self.name: "x"}}},
                )
            )
            keys = self.rng.choice(
                ({}, {}, {"matchLabelKeys": ["revision"]}, {"mismatchLabelKeys": ["revision"]})
            )
            return {
                "topologyKey": self.rng.choice((self.zone, self.host)),
                "labelSelector": self.selector(),
                **scope,
                **keys,
            }

        return {REQUIRED: [term() for _ in range(self.rng.choice((1, 1, 2)))]}

    def home_pods(self):
        return [each for each in self.pods if each["metadata"]["namespace"] == self.name]

    def mount(self, pod, *manifests):
        for each in manifests:
            if each["kind"] == "PersistentVolumeClaim":
                each["metadata"]["namespace"] = pod["metadata"]["namespace"]
                pod["spec"].setdefault("volumes", []).extend(storage.mounts(each["metadata"]["name"]))
            if each not in self.others:
                self.others.append(each)


def _request(pod, resource, amount):
    resources = pod["spec"]["containers"][0]["resources"]
    resources["requests"][resource] = amount
    if resource not in ("cpu", "memory"):
        resources["limits"][resource] = amount


def _container(name, cpu, **fields):
    return {"name": name, "image": "none", "resources": {"requests": {"cpu": cpu}}, **fields}


def cpu(case):
    _request(case.pod, "cpu", case.rng.choice(("2", "2500m", "2.75", "3", "3001m", "3.5", "4")))


def other_resources(case):
    resource = case.rng.choice(sorted(_AMOUNTS))
    supplies, demands = _AMOUNTS[resource]
    for node in case.some(case.nodes, 0.9):
        node["status"]["allocatable"][resource] = case.rng.choice(supplies)
    for pod in (case.pod, *case.some(case.pods, 0.9)):
        _request(pod, resource, case.rng.choice(demands))


def pod_slots(case):
    for node in case.nodes:
        node["status"]["allocatable"]["pods"] = case.rng.choice("122")


def init_containers(case):
    cpu(case)
    for pod in case.some([case.pod, *case.pods], 0.8):
        kinds = [case.rng.choice(({}, {"restartPolicy": "Always"})) for _ in range(case.rng.randint(1, 3))]
        amounts = [case.rng.choice(("250m", "500m") if kind else ("1", "2")) for kind in kinds]
        pod["spec"]["initContainers"] = [
            _container(f"init-{n}", amounts[n], **kind) for n, kind in enumerate(kinds)
        ]


def overhead(case):
    cpu(case)
    runtime = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": case.name},
        "handler": "vm",
    }
    case.others.append(runtime | {"overhead": {"podFixed": {"cpu": "750m"}}})
    for pod in case.some([case.pod, *case.pods], 0.8):
        pod["spec"]["runtimeClassName"] = case.name


def pod_level_resources(case):
    cpu(case)
    for pod in case.some(case.pods, 0.8):
        if not case.features.keys() & {init_containers, other_resources, resizes}:
            pod["spec"]["resources"] = {"requests": {"cpu": case.rng.choice(("2", "3"))}}


def resizes(case):
    cpu(case)
    # Before 1.33 no kubelet reports these fields by default.
    for pod in case.some(case.pods, 0.8 if default_version() >= "1.33" else 0):
        actual = {"cpu": case.rng.choice(("100m", "2", "3"))}
        container = {"name": "main", "image": "none", "imageID": "", "ready": True, "restartCount": 0}
        container |= {"resources": {"requests": actual}, "allocatedResources": actual}
        pending = {
            "type": "PodResizePending",
            "status": "True",
            "reason": case.rng.choice(("Infeasible", "Deferred")),
        }
        case.statuses["Pod", pod["metadata"]["name"]] = {
            "containerStatuses": [container],
            "conditions": [pending],
        }


def finished_and_terminating(case):
    cpu(case)
    for pod in case.some(case.pods):
        if case.rng.random() < 0.5:
            case.statuses["Pod", pod["metadata"]["name"]] = {
                "phase": case.rng.choice(("Succeeded", "Failed"))
            }
        else:
            case.terminating.append(pod)


def nominations(case):
    for node in case.some(case.nodes, 0.9):
        name = f"nominated-{node['metadata']['name']}"
        class_name, nowhere = case.rng.choice(("m3", "m50", "m90")), {case.name: "no"}
        case.nominees.append(
            objects.pod(
                name,
                class_name,
                case.rng.choice((2, 3)),
                namespace=case.name,
                labels=case._labels(),
                nodeSelector=nowhere,
            )
        )
        case.statuses["Pod", name] = {"nominatedNodeName": node["metadata"]["name"]}


def cordons(case):
    for node in case.some(case.nodes, 0.8):
        node["spec"]["unschedulable"] = True
    if case.rng.random() < 0.3:
        case.spec.setdefault("tolerations", []).append(
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
        )


def taints(case):
    effects = ("NoSchedule", "NoExecute", "PreferNoSchedule")
    for node in case.some(case.nodes, 0.8):
        node["spec"]["taints"] = [
            {"key": "team", "value": case.rng.choice("ab"), "effect": case.rng.choice(effects)}
        ]
    choices = (
        {"key": "team", "value": "a"},
        {"key": "team", "operator": "Exists", "effect": "NoExecute"},
        {"operator": "Exists", "effect": "NoSchedule"},
    )
    case.spec.setdefault("tolerations", []).extend(case.some(choices, 0.25))


def node_affinity(case):
    rng = case.rng

    def term():
        zone = {"key": case.zone, "operator": rng.choice(("In", "NotIn")), "values": rng.sample("abc", 2)}
        size = {"key": f"{case.name}/size", "operator": rng.choice(("Gt", "Lt")), "values": ["1"]}
        unzoned = {"key": case.zone, "operator": "DoesNotExist"}
        named = {
            "key": "metadata.name",
            "operator": rng.choice(("In", "NotIn")),
            "values": [case.node_name()],
        }
        return {
            "matchExpressions": case.some((zone, size), 0.5) + case.some([unzoned], 0.1),
            "matchFields": case.some([named], 0.5),
        }

    terms = [term() for _ in range(rng.choice((1, 1, 2)))]
    case.spec.setdefault("affinity", {})["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}


def host_ports(case):
    one_per_node = {pod["spec"]["nodeName"]: pod for pod in case.pods}  # a kubelet would refuse a clash
    for pod in (case.pod, *case.some(one_per_node.values(), 0.9)):
        port = {
            "containerPort": 80,
            "hostPort": 80,
            "protocol": case.rng.choice(("TCP", "TCP", "TCP", "UDP")),
        }
        pod["spec"]["containers"][0]["ports"] = [
            port | {"hostIP": case.rng.choice(("", "0.0.0.0", "10.0.0.1", "10.0.0.2"))}
        ]


def pod_affinity(case):
    case.spec.setdefault("affinity", {})["podAffinity"] = case.terms()
    if case.rng.random() < 0.5:
        cpu(case)


def own_anti_affinity(case):
    case.spec.setdefault("affinity", {})["podAntiAffinity"] = case.terms()


def others_anti_affinity(case):
    for pod in case.some(case.pods, 0.8):
        pod["spec"]["affinity"] = {"podAntiAffinity": case.terms()}


def spread(case):
    rng = case.rng

    def constraint(key):
        options = (
            {"minDomains": rng.choice((3, 5))},
            {"nodeAffinityPolicy": "Ignore"},
            {"nodeTaintsPolicy": "Honor"},
        )
        result = {
            "topologyKey": key,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": case.selector(),
        }
        for option in case.some(options, 0.4) + case.some([{"matchLabelKeys": ["revision"]}], 0.2):
            result |= option
        return result

    case.spec["topologySpreadConstraints"] = [
        constraint(key) for key in rng.sample((case.zone, case.host), rng.choice((1, 1, 2)))
    ]
    # An empty node that the pod cannot use sets the minimum, or not, as the inclusion policies say.
    barred = objects.node(f"{case.name}-barred", 4, {case.name: "yes", case.zone: "d", case.host: "barred"})
    if rng.random() < 0.5:
        barred["spec"]["taints"] = [{"key": "barred", "effect": "NoSchedule"}]
    else:
        barred["metadata"]["labels"][case.name] = "elsewhere"
    case.others += case.some([barred], 0.8)


def bound_volume(case):
    zone, name = case.rng.choice("abc"), f"{case.name}-bound"
    if case.rng.random() < 0.5:
        case.mount(case.pod, *storage.bound_claim(name, case.zone, zone))
        return
    for node in case.some(case.nodes, 0.9):
        node["metadata"]["labels"]["topology.kubernetes.io/zone"] = case.rng.choice("abc")
    label = case.rng.choice(("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"))
    case.mount(case.pod, *storage.bound_claim(name, labels={label: case.rng.choice((zone, f"{zone}__c"))}))


def unusable_claim(case):
    case.mount(case.pod, storage.claim("unbound"))
    if case.rng.random() < 0.5:
        case.others.pop()


def exclusive_claim(case):
    manifests = storage.bound_claim(f"{case.name}-exclusive", mode="ReadWriteOncePod")
    for pod in (case.pod, *case.some(case.home_pods()[:1], 0.8)):
        case.mount(pod, *manifests)


def attach_limits(case):
    for node in case.some(case.nodes, 0.9):
        name = node["metadata"]["name"]
        driver = {"name": storage.DRIVER, "nodeID": name, "allocatable": {"count": case.rng.choice((1, 2))}}
        case.others.append(storage.manifest("CSINode", name, spec={"drivers": [driver]}))
    for pod in (case.pod, *case.some(case.pods, 0.8)):
        case.mount(pod, *storage.bound_claim(f"{case.name}-disk-{pod['metadata']['name']}"))


def waiting_claim(case):
    rng, name = case.rng, f"{case.name}-late"
    static = rng.random() < 0.4
    provisioner = "kubernetes.io/no-provisioner" if static else f"{name}.example.com"
    zones = [{"matchLabelExpressions": [{"key": case.zone, "values": rng.sample("abc", rng.choice((1, 2)))}]}]
    fields = {"volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": case.some(zones, 0.7)}
    case.others.append(storage.manifest("StorageClass", name, provisioner=provisioner, **fields))
    for index in range(rng.choice((1, 1, 2))):
        case.mount(
            case.pod, storage.claim(f"late-{index}", rng.choice(("1Gi", "2Gi")), storageClassName=name)
        )
    for index in range(rng.randint(1, 3) if static else 0):
        size = rng.choice(("1Gi", "2Gi", "3Gi"))
        case.others.append(
            storage.volume(f"{name}-{index}", case.host, case.node_name(), size, storageClassName=name)
        )
        case.statuses["PersistentVolume", f"{name}-{index}"] = {"phase": "Available"}
    if not static and rng.random() < 0.5:
        case.others.append(storage.manifest("CSIDriver", provisioner, spec={"storageCapacity": True}))
        topology = {"matchLabels": {case.host: case.node_name()}}
        capacity = storage.manifest(
            "CSIStorageCapacity", name, storageClassName=name, nodeTopology=topology, capacity="1536Mi"
        )
        capacity["metadata"]["namespace"] = case.name
        case.others.append(capacity)


FEATURES = [
    *(cpu, other_resources, pod_slots, init_containers, overhead, pod_level_resources, resizes),
    *(finished_and_terminating, nominations, cordons, taints, node_affinity, host_ports),
    *(pod_affinity, own_anti_affinity, others_anti_affinity, spread, spread),
    *(bound_volume, unusable_claim, exclusive_claim, attach_limits, waiting_claim),
]
