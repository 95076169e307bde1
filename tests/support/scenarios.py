"""Small random clusters, and things that happen to them."""

import copy
import random

from priority_operator.sandbox import objects

ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
CLASSES = ("p10", "p10", "p20", "n30", "m40", "m40", "p50", "m60")
# Pods leave a lost node at once, and not after five minutes.
IMPATIENT = [
    {
        "key": "node.kubernetes.io/unreachable",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 0,
    }
]


class RandomScenario:
    """`nodes`, `rules` and `workloads` are there first. Then `changes` are applied, and `loss` follows."""

    expected = None  # as in `move_scenarios.py`

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        zones = rng.choice(("ab", "abc"))
        sizes = [rng.choice((3, 4, 4, 6)) for _ in range(rng.randint(3, 5))]
        self.nodes = [
            objects.node(f"s{seed}-{index}", cpu, {ZONE: zones[index % len(zones)]})
            for index, cpu in enumerate(sizes)
        ]
        self.workloads, self.changes, self.loss, self.lost_nodes = [], [], (), []
        self._sizes, self._names = {}, (f"w{number}" for number in range(99))
        fill = sum(sizes) * rng.uniform(0.55, 1)
        while sum(self._sizes.values()) < fill and len(self.workloads) < 6:
            self.workloads.append(self._workload())
        self.rules = [self._rule(index) for index in range(rng.choice((0, 1, 1, 2)))]
        self.kind = rng.choice(("node", "node", "zone", "new", "changed", "changed", "gang", "rule", "class"))
        getattr(self, f"_{self.kind}")()
        if self.kind in ("rule", "class"):
            rng.choice((self._node, self._new))()

    @property
    def steps(self):
        return [[*self.nodes, *self.workloads]]

    def _node(self):
        self.lost_nodes = [self._rng.choice(self.nodes)["metadata"]["name"]]
        self.loss = ("--lose-node", *self.lost_nodes)

    def _zone(self):
        self.loss = ("--lose-zone", zone := self._rng.choice("ab"))
        self.lost_nodes = [
            each["metadata"]["name"] for each in self.nodes if each["metadata"]["labels"][ZONE] == zone
        ]

    def _new(self):
        self.changes.append(self._workload(CLASSES[3:]))

    def _gang(self):
        size = self._rng.randint(2, 4)
        marks = {
            "labels": {"priorityoperator.dev/group": "gang"},
            "annotations": {"priorityoperator.dev/group-size": str(size)},
        }
        pod = objects.pod("gang", "m60", self._rng.choice((2, 3)), **marks)
        self.changes.append(objects.job(pod, parallelism=size, backoffLimit=0))

    def _changed(self):
        rng, candidates = self._rng, [each for each in self.workloads if each["kind"] != "Job"]
        if not candidates:
            return self._new()
        changed = copy.deepcopy(rng.choice(candidates))
        spec = changed["spec"]
        pod = spec["template"]["spec"]
        for what in rng.sample(
            ("image", "image", "cpu", "class", "replicas", "no replicas"), rng.choice((1, 1, 2))
        ):
            if what == "image":
                pod["containers"][0]["image"] += "1"
            elif what == "cpu":
                pod["containers"][0]["resources"]["requests"]["cpu"] = rng.choice((1, "2000m", 3))
            elif what == "class":
                pod["priorityClassName"] = rng.choice(CLASSES)
            elif what == "replicas" and "replicas" in spec:
                spec["replicas"] = rng.randint(1, 5)
            else:
                spec.pop("replicas", None)
        self.changes.append(changed)
        return None

    def _rule(self, index=None):
        """One that is there from the start, if it has an index."""
        rng, name = self._rng, f"rule-{index}".lower()
        app = {"app": rng.choice(self.workloads)["metadata"]["name"]}
        scope = {
            "matchExpressions": [
                {"scopeName": "PriorityClass", "operator": "In", "values": ["m40", "p50", "m60"]}
            ]
        }
        hard = rng.choice(({"pods": rng.randint(2, 8)}, {"requests.cpu": rng.randint(4, 12)}))
        quota = {"hard": hard} | rng.choice(({}, {"scopeSelector": scope}))
        budget = {"maxEvictions": rng.randint(1, 2), "per": rng.choice(("2s", "1h"))}
        rule = rng.choice(
            (
                objects.pdb(name, app, minAvailable=rng.randint(1, 3)),
                objects.pdb(name, app, minAvailable=rng.randint(1, 2)),
                {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": quota},
                objects.eviction_policy(name, **{rng.choice(("budget", "clusterBudget")): budget}),
                objects.eviction_policy(name, podSelector={"matchLabels": app}, asVictim={"protected": True}),
                objects.priority_policy(name, maxPriority=rng.choice((40, 50))),
            )
        )
        if index is None:
            self.changes.append(rule)
        return rule

    def _class(self):
        rng = self._rng
        self.changes.append(
            objects.priority_class("extra", rng.choice((15, 45, 70)), managed=rng.random() < 0.5)
        )
        self.changes.append(self._workload(("extra",)))

    def _workload(self, classes=CLASSES):
        rng, name = self._rng, next(self._names)
        kind = rng.choice((*["Deployment"] * 6, "StatefulSet", "Job", "DaemonSet"))
        cpu, replicas = rng.choice((1, 1, 2, 2, 3)), rng.randint(1, 4)
        own = {"labelSelector": {"matchLabels": {"app": name}}}
        apart = {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": rng.choice((HOSTNAME, ZONE)), **own}
            ]
        }
        spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **own}
        soft = {
            "weight": 100,
            "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]},
        }
        placement = rng.choice(
            (
                *[{}] * 5,
                {"affinity": {"podAntiAffinity": apart}},
                {"topologySpreadConstraints": [spread]},
                {"nodeSelector": {ZONE: "a"}},
                {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [soft]}}},
            )
        )
        if kind == "DaemonSet":
            cpu, replicas, placement = 1, len(self.nodes), {}
        self._sizes[name] = cpu * replicas
        pod = objects.pod(
            name, rng.choice(classes), cpu, age=rng.randint(60, 9000), tolerations=IMPATIENT, **placement
        )
        if kind == "Job":  # a retry would wait ten seconds
            return objects.job(pod, parallelism=replicas, backoffLimit=0)
        manifest = objects.workload(kind, pod, replicas)
        if kind == "StatefulSet":
            manifest["spec"]["podManagementPolicy"] = rng.choice(("Parallel", "OrderedReady"))
        elif kind == "Deployment":
            careful = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
            manifest["spec"]["strategy"] = rng.choice(({}, {}, careful, {"type": "Recreate"}))
        return manifest
