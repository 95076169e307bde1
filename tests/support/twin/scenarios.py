"""Small random clusters and what happens to them. A scenario is plain data, made from its seed alone.

Some room cannot be held by a nomination: a claim, a zone, or a place among peers that do not mind their own
spread. There a victim's replacement races the preemptor, under stock preemption too, and there may be no end
to compare. So such victims are pinned to their node, or come back only once they are gone, or not at all.
"""

import random
from dataclasses import dataclass, field

from priority_operator.sandbox import objects
from tests.support.devices import HAS_DEVICES
from tests.support.offline import REQUIRED

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
PLACEHOLDER = -10
PRIORITIES = (PLACEHOLDER, 1, 2, 3, 4, 5)
HOUR = 3600
# The label by which the EvictionPolicies select pods, with the values in `manifests.POLICIES`.
POLICY = "policy"
SHIELDS = ("pdb", "protected", "min-run-time", "budget", "daemon")


@dataclass
class Node:
    zone: str
    cpu: int = 4
    slots: int = 110
    attach_limit: int = 0
    taint: str = ""
    gpus: int = 0


@dataclass
class Workload:
    name: str
    priority: int
    millicores: int
    replicas: int = 1
    kind: str = "ReplicaSet"
    homes: tuple[int, ...] = ()  # where its pods run at the start; without any it arrives later
    only_on: int | None = None
    age: int = 0
    port: bool = False
    claim: str = ""
    gpus: int = 0
    gang: bool = False
    joins: str = ""  # the gang's name, where several workloads make up one
    others: int = 0  # members of its gang in those other workloads
    finished: int = 0  # members of its gang that have succeeded
    minimum: int = 0  # of an elastic gang
    leaving: bool = False  # it is terminating from the start, and takes an hour
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    pdb: dict = field(default_factory=dict)

    def minds(self, kind, key=HOST):
        term = {"topologyKey": key, "labelSelector": {"matchLabels": {"role": "marked"}}}
        self.spec.setdefault("affinity", {})[kind] = {REQUIRED: [term]}

    def spreads(self, key=HOST):
        self.mark()
        selector = {"matchLabels": {"role": "marked"}}
        self.spec["topologySpreadConstraints"] = [
            {
                "topologyKey": key,
                "maxSkew": 1,
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": selector,
            }
        ]

    def mark(self):
        self.labels["role"] = "marked"


class Scenario:
    """`acts` are played in turn, each once the last has settled. An act names a method of `play.Side`."""

    def __init__(self, seed, theme=None):
        self.seed, self.theme = seed, theme or theme_of(seed)
        self.random = random.Random(f"{self.theme} {seed}")
        self.nodes = [Node("abc"[index % 2]) for index in range(self.random.randint(2, 3))]
        self.workloads, self.acts = [], []
        self.claims = {}  # by name: the access mode, and the zone if it is tied to one
        self.budget = None
        THEMES[self.theme](self)

    def __str__(self):
        return f"{self.theme} {self.seed}"

    @property
    def residents(self):
        return [each for each in self.workloads if each.homes and not each.leaving]

    def add(self, priority, millicores, homes=(), **fields):
        if homes:
            fields = {"replicas": len(homes), "age": self.random.choice((60, 600, 5 * HOUR)), **fields}
        self.workloads.append(
            Workload(f"w{len(self.workloads)}", priority, millicores, homes=homes, **fields)
        )
        return self.workloads[-1]

    def fill(self, priorities=(1, 1, 2, 2, 3)):
        """Adds residents until the nodes are full, or nearly."""
        pick, free = self.random, [1000 * (each.cpu - (self.random.random() < 0.2)) for each in self.nodes]
        for each in self.workloads:
            for home in each.homes:
                free[home] -= each.millicores
        while max(free) >= 1000:
            size, homes = min(max(free), pick.choice((1000, 2000, 2000, 3000))), []
            for _ in range(pick.randint(1, 3)):
                if roomy := [index for index, room in enumerate(free) if room >= size]:
                    homes.append(pick.choice(roomy))
                    free[homes[-1]] -= size
            kind = pick.choice(("ReplicaSet", "ReplicaSet", "StatefulSet"))
            self.add(pick.choice(priorities), size, tuple(homes), kind=kind)

    def one_on_each_node(self, pinned=False):
        """Small residents, at least one of them of the lowest priority."""
        priorities = [1, *self.random.choices((1, 2, 4), k=len(self.nodes) - 1)]
        return [
            self.add(priority, 500, (index,), only_on=index if pinned else None)
            for index, priority in enumerate(priorities)
        ]

    def arrive(self, count=None, sizes=(1000, 2000, 2000, 3000, 4000), **fields):
        pick = self.random
        arrivals = [
            self.add(pick.randint(2, 4), pick.choice(sizes), **{"replicas": pick.randint(1, 2), **fields})
            for _ in range(count or pick.randint(1, 2))
        ]
        self.acts.append(("arrive", *arrivals))
        return arrivals

    def arrive_small(self, **fields):
        return self.arrive(1, (500,), **fields)[0]

    def shield(self, how):
        pick = self.random
        if how == "daemon":
            homes = tuple(range(len(self.nodes)))
            self.add(1, pick.choice((1000, 2000)), homes, kind="DaemonSet")
        self.fill()
        for each in pick.sample(self.residents, (len(self.residents) + 2) // 2) if how != "daemon" else ():
            if how == "pdb":
                each.pdb = pick.choice(({"maxUnavailable": pick.randint(0, 1)}, {"minAvailable": 1}))
            else:
                each.labels[POLICY] = how
        if how == "budget":
            self.budget = pick.randint(1, 2)

    def any_node(self):
        return self.random.randrange(len(self.nodes))

    def any_key(self):
        return self.random.choice((HOST, HOST, ZONE))


def resources(s):
    s.fill()
    for _ in range(s.random.randint(1, 2)):
        s.arrive()


def pod_slots(s):
    for index, node in enumerate(s.nodes):
        node.slots = 2
        s.add(s.random.randint(1, 3), 100, (index,))
    s.one_on_each_node()
    s.arrive(sizes=(100,))


def host_ports(s):
    for each in (*s.one_on_each_node(), s.arrive_small()):
        each.port = True


def affinity(s):
    s.fill()
    s.random.choice(s.residents).mark()
    s.arrive(1)[0].minds("podAffinity", s.any_key())


def anti_affinity(s):
    key = s.any_key()
    for each in s.one_on_each_node(pinned=key == ZONE):
        each.mark()
    s.arrive_small().minds("podAntiAffinity", key)


def repelled(s):
    key = s.any_key()
    for each in s.one_on_each_node(pinned=key == ZONE):
        each.minds("podAntiAffinity", key)
    s.arrive_small().mark()


def spread(s):
    key = s.any_key()
    for each in s.one_on_each_node():
        each.spreads(key)
        each.kind = "Pod" if key == ZONE else each.kind
    s.nodes.append(Node("c", taint="example.com/reserved"))  # an empty domain that it cannot use
    s.arrive_small().spreads(key)


def volume_topology(s):
    s.fill()
    s.claims["data"] = ("ReadWriteOnce", s.random.choice("ab"))
    s.arrive(1, replicas=1, claim="data")


def exclusive_claim(s):
    s.claims["data"] = ("ReadWriteOncePod", None)
    s.add(s.random.randint(1, 2), 500, (s.any_node(),), kind="Pod", claim="data")
    s.arrive_small(replicas=1, claim="data")


def attach_limit(s):
    for node in s.nodes:
        node.attach_limit = 1
    for each in (*s.one_on_each_node(), s.arrive_small(replicas=1)):
        each.kind, each.claim = "StatefulSet", each.name
        s.claims[each.name] = ("ReadWriteOnce", None)


def _with_gpus(s, spare):
    """Residents hold each node's GPUs, but for so many."""
    for index, node in enumerate(s.nodes):
        node.gpus = free = 4
        while free > spare:
            count = min(free - spare, s.random.choice((1, 1, 2)))
            slowly = {objects.STOP_SECONDS: str(s.random.choice((0, 0.5, 1)))}
            s.add(s.random.choice((1, 1, 2, 4)), 500, (index,), gpus=count, annotations=slowly)
            free -= count


def devices(s):
    _with_gpus(s, spare=s.random.choice((0, 0, 1)))
    for each in s.random.sample(s.residents, s.random.randint(0, 2)):
        each.pdb = {"minAvailable": 1}
    s.arrive(1, (500,), gpus=s.random.randint(1, 4), gang=s.random.random() < 0.3)


def free_devices(s):
    """Only CPU is short, so stock preemption acts too."""
    _with_gpus(s, spare=2)
    s.fill()
    s.arrive(1, gpus=1)


def unready_node(s):
    s.nodes[0].taint = "node.kubernetes.io/not-ready"
    s.add(1, 2000, (0, 0))
    s.fill()
    s.arrive(1, (1000, 2000), kind="DaemonSet", spec={"tolerations": [{"operator": "Exists"}]})


def scheduler_name(s):
    s.fill((1, 1, 2))
    for each in s.arrive():
        each.spec["schedulerName"] = "gke.io/optimize-utilization-scheduler"


def bystander(s):
    s.add(s.random.choice((1, 5, 5)), s.random.choice((2000, 3000, 4000)), (0,), kind="Pod", leaving=True)
    s.fill((1, 1, 2))
    s.arrive()


def small_victims(s):
    count = s.random.randint(52, 60)
    s.nodes = [Node("a", cpu=6)]
    s.add(1, 100, (0,) * count)
    s.arrive(1, (6000,), replicas=1)


def lost_zone(s):
    s.nodes = [Node(zone, cpu=7) for zone in "aabb"]
    s.add(4, 250, (0, 1) * s.random.randint(27, 28))
    s.add(1, 250, (2, 3) * 28)
    s.acts.append(("lose", 0, 1))


def placeholders(s):
    s.add(PLACEHOLDER, s.random.choice((2000, 4000)), (s.any_node(),))
    s.fill()
    for each in s.arrive():
        each.labels[POLICY] = "wait-for"


def shielded(how):
    def theme(s):
        s.shield(how)
        s.arrive()

    return theme


def rolling_update(s):
    homes = tuple(s.random.sample(range(len(s.nodes)), 2))
    web = s.add(s.random.randint(2, 4), s.random.choice((1000, 2000)), homes, kind="Deployment")
    s.fill()
    s.acts.append(("roll", web))


def drain(s):
    s.shield("pdb") if s.random.random() < 0.5 else s.fill((1, 2, 3, 4))
    s.acts.append(("drain", s.any_node()))


def lost_node(s):
    s.shield("pdb") if s.random.random() < 0.5 else s.fill((1, 2, 3, 4))
    s.acts.append(("lose", s.any_node()))


def slow_victims(s):
    s.fill()
    for each in s.residents:
        each.annotations[objects.STOP_SECONDS] = str(s.random.choice((0.5, 1, 2)))
    s.arrive(3)


def overtaken(s):
    """Three higher pods come one by one, and each can take the room that was made for a middle pod."""
    s.nodes = [Node("a") for _ in range(4)]
    s.add(1, 4000, (0, 1, 2, 3), annotations={objects.STOP_SECONDS: str(HOUR)})
    s.acts.append(("overtake", s.add(2, 4000), *(s.add(s.random.randint(3, 4), 4000) for _ in range(3))))


def jobs(s):
    s.fill()
    for each in s.random.sample(s.residents, 2):
        each.kind, each.gang = "Job", each.replicas > 1 and s.random.random() < 0.5
    s.arrive(1, kind="Job")


def gang(s):
    s.shield(s.random.choice(SHIELDS)) if s.random.random() < 0.4 else s.fill()
    for each in s.residents:
        each.gang = each.replicas > 1 and each.kind != "DaemonSet" and s.random.random() < 0.3
    _gang_arrives(s)


def _gang_arrives(s):
    kind, replicas = s.random.choice(("Job", "StatefulSet")), s.random.randint(2, 4)
    (members,) = s.arrive(1, (1000, 2000, 2000, 3000), kind=kind, replicas=replicas, gang=True)
    if (chance := s.random.random()) < 0.3:
        members.mark()
        members.minds(*(("podAntiAffinity",) if chance < 0.2 else ("podAffinity", ZONE)))


def _gangs_live_there(s):
    """Some of them have a Pending member."""
    s.shield(s.random.choice(SHIELDS)) if s.random.random() < 0.3 else s.fill()
    for each in s.residents:
        if each.kind != "DaemonSet" and not each.pdb and s.random.random() < 0.3:
            each.gang = True
            each.replicas += s.random.randint(0, 1)


def mixed_gang(s):
    """Its master outranks its workers."""
    _gangs_live_there(s)
    size, count = s.random.choice((1000, 2000, 3000)), s.random.randint(1, 2)
    workers = s.add(3, size, replicas=count, gang=True, joins="urgent", others=1)
    s.acts.append(("arrive", workers, s.add(4, size, gang=True, joins="urgent", others=count)))


def retried_gang(s):
    _gangs_live_there(s)
    s.arrive(1, (2000, 3000), gang=True, finished=s.random.randint(1, 2))


def elastic_gang(s):
    _gangs_live_there(s)
    s.arrive(
        1, (2000, 2000, 3000), replicas=s.random.randint(3, 5), gang=True, minimum=s.random.randint(2, 3)
    )


def leader(s):
    """A Ray head, which may fit nowhere, and its workers."""
    _gangs_live_there(s)
    pick, ray = s.random, {"ray.io/cluster": "ray"}
    head = s.add(
        pick.randint(3, 4), pick.choice((2000, 4000, 5000)), labels=ray | {"ray.io/node-type": "head"}
    )
    s.acts.append(("arrive", head))
    s.acts.append(("follow", s.add(3, pick.choice((2000, 3000)), replicas=2, labels=ray), head))


def mixed(s):
    """Several rules, a shield and several acts at once."""
    pick = s.random
    if pick.random() < 0.2:
        s.add(pick.randint(1, 5), 2000, (0,), kind="Pod", leaving=True)
    s.shield(pick.choice(SHIELDS)) if pick.random() < 0.5 else s.fill()
    s.arrive()
    then = pick.choice(("arrive", "arrive", "drain", "lose", "gang"))
    if then == "arrive":
        s.arrive()
    elif then != "gang":
        s.acts.append((then, s.any_node()))
    ports_in_use = set()
    for each in s.workloads:
        rule = pick.choice(("", "", "", "mark", "mark", "repel", "spread", "port", "pin", "slow"))
        if each.kind in ("DaemonSet", "Pod"):
            continue
        if rule == "mark":
            each.mark()
        elif rule == "repel":
            each.minds("podAntiAffinity")
        elif rule == "spread":
            each.spreads()
        elif rule == "port" and len(set(each.homes) - ports_in_use) == len(each.homes):
            each.port = True
            ports_in_use.update(each.homes)
        elif rule == "pin" and not each.homes:
            each.only_on = s.any_node()
        elif rule == "slow":
            each.annotations[objects.STOP_SECONDS] = "1"
    if any("topologySpreadConstraints" in each.spec for each in s.workloads):
        for each in s.workloads:
            if "role" in each.labels:
                each.spreads()
    if then == "gang":
        _gang_arrives(s)


THEMES = {
    **{how: shielded(how) for how in SHIELDS},
    **{
        each.__name__.replace("_", "-"): each
        for each in (
            *(resources, pod_slots, host_ports, affinity, anti_affinity, repelled, spread, volume_topology),
            *(exclusive_claim, attach_limit, unready_node, scheduler_name, bystander, placeholders),
            *(rolling_update, drain, lost_node, slow_victims, overtaken, jobs, gang, mixed),
            *(mixed_gang, retried_gang, elastic_gang, leader),
            *(small_victims, lost_zone),
            *(devices, free_devices) * HAS_DEVICES,
        )
    },
}
LARGE = ("small-victims", "lost-zone")
_COMMON = [name for name in THEMES if name not in LARGE]
_CYCLE = [*_COMMON, *["mixed", "gang", "mixed", "pdb", "mixed"] * 4, *["devices"] * 2 * HAS_DEVICES]


def theme_of(seed):
    """Every theme comes first. The large ones, which cost as much as a dozen others, come once in 500."""
    seed %= 500
    return LARGE[seed] if seed < len(LARGE) else _CYCLE[(seed - len(LARGE)) % len(_CYCLE)]
