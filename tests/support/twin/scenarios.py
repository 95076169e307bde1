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
MOVES, MOVABLE = "moves", "movable"  # labels likewise, each with a value of the field that it is named for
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
    strategy: dict = field(default_factory=lambda: {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
    full_quota: bool = False  # no new pod of its class is admitted
    never_starts: bool = False  # no new pod of it becomes Ready

    def hesitates(self):
        """Its new pods are Ready only once the test lets them be."""
        self.annotations[objects.READY] = "false"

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
        self.quiet_for = 0  # seconds in which, rightly, nothing happens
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

    def scatter(self, priority=2, kind="Deployment", lower_work=False, **fields):
        """Returns a resident of node 0 that fits beside a pod of the top priority on node 1, and a pod that
        needs its room. With `lower_work` it could have that of a lower pod instead.
        """
        pick, size = self.random, self.random.choice((1000, 2000))
        self.nodes = [Node("a"), Node("b"), Node("a")]
        self.add(5, 4000 - size, (1,))
        homes = pick.choice(((0,), (0, 2))) if not lower_work else (0,)
        resident = self.add(priority, size, homes, kind=kind, **fields)
        if lower_work:
            self.add(1, 4000, (2,), kind=pick.choice(("ReplicaSet", "Pod")))
        else:
            self.add(5, 4000 - size * (2 in homes), (2,))
        return resident, self.add(4, 4000)

    def pin(self, workload):
        workload.pdb = self.random.choice(({"maxUnavailable": 0}, {"minAvailable": workload.replicas}))

    def about_to_move(self, **fields):
        """As `scatter`, where a move is due: for a PDB's sake, or to spare lower work."""
        first = self.random.random() < 0.5
        service, urgent = self.scatter(lower_work=first, **fields)
        if first:
            urgent.labels[MOVES] = "First"
        else:
            self.pin(service)
        return service, urgent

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


def scattered(s):
    """Services leave some room on each node, and none has enough."""
    pick = s.random
    s.nodes = [Node("ab"[index % 2]) for index in range(pick.randint(3, 4))]
    for index in range(len(s.nodes)):
        for size in pick.choice(((2000,), (1000, 1000), (2000, 1000), (1000, 1000, 1000))):
            alike = [each for each in s.workloads if each.millicores == size]
            if alike and pick.random() < 0.4:
                service = pick.choice(alike)
                service.homes, service.replicas = (*service.homes, index), service.replicas + 1
            else:
                s.add(pick.randint(1, 3), size, (index,), kind="Deployment")
    for each in s.residents:
        each.annotations[objects.STARTUP_SECONDS] = str(pick.choice((0, 0, 1)))
        if pick.random() < 0.6:
            s.pin(each)
    for _ in range(pick.randint(1, 2)):
        (urgent,) = s.arrive(1, (3000, 4000))
        urgent.priority, urgent.labels[MOVES] = 4, pick.choice(("First", "WhenBlocked"))


def pinned_service(s):
    service, urgent = s.scatter(annotations={objects.STARTUP_SECONDS: "1"})
    s.pin(service)
    s.acts.append(("arrive", urgent))


def chain(s):
    """Each service fits only where the next one runs. No chain is owed, but one that is made is judged."""
    s.nodes = [Node("a", cpu) for cpu in (4, 3, 2)]
    for index, size in enumerate((3000, 2000)):
        s.pin(s.add(s.random.randint(2, 3), size, (index,), kind="Deployment"))
    s.acts.append(("arrive", s.add(4, 4000), s.add(1, 3000)))


def equals(s):
    """First comes a lower pod, for which nothing may move. The last has only equals in its way."""
    service, urgent = s.scatter(priority=4)
    service.labels[MOVABLE] = s.random.choice(("true", "true", "true", "unset"))
    s.acts += [("arrive", s.add(3, 4000)), ("arrive", urgent)]


def moves_first(s):
    _, urgent = s.scatter(lower_work=True)
    urgent.labels[MOVES] = "First"
    s.acts.append(("arrive", urgent))


def never_moves(s):
    service, urgent = s.scatter()
    s.pin(service)
    urgent.labels[MOVES] = "Never"
    s.acts.append(("arrive", urgent))


def not_movable(s):
    service, urgent = s.about_to_move()
    service.labels[MOVABLE] = "false"
    s.acts.append(("arrive", urgent))


def recreate(s):
    """A Deployment that may run no extra pod moves only if it is called movable, by eviction first."""
    strategy = s.random.choice(
        ({"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
    )
    if s.random.random() < 0.5:
        _, urgent = s.about_to_move(strategy=strategy)
    else:
        _, urgent = s.scatter(priority=4, strategy=strategy, labels={MOVABLE: "true"})
    s.acts.append(("arrive", urgent))


def evicted_first(s):
    """While the moved pod stops, a lower one comes that would fit in its new place."""
    kind, slowly = s.random.choice(("StatefulSet", "ReplicaSet")), {objects.STOP_SECONDS: "2"}
    resident, urgent = s.scatter(4, kind, labels={MOVABLE: "true"}, annotations=slowly)
    s.acts.append(("in_mid_move", urgent, ("arrive", s.add(s.random.randint(1, 3), resident.millicores))))


def full_quota(s):
    _, urgent = s.about_to_move(full_quota=True)
    s.acts.append(("arrive", urgent))


def stuck_replacement(s):
    """The move ends long before its time is up, as its pod is deleted or gets a new node."""
    service, urgent = s.about_to_move(never_starts=True)
    service.hesitates()
    s.acts.append(("in_mid_move", urgent, s.random.choice((("remove", urgent), ("add_node", Node("b"))))))


def timed_out(s):
    """The replacement never starts, and after two minutes lower work is evicted after all."""
    service, urgent = s.scatter(lower_work=True, never_starts=True)
    service.hesitates()
    urgent.labels[MOVES], s.quiet_for = "First", 120
    s.acts.append(("in_mid_move", urgent))


def autoscaler(s):
    service, urgent = s.about_to_move()
    service.hesitates()
    now = service.replicas
    sizes = s.random.choice(((now + 1,), (now + 1, now), (now + 2, 1), (now - 1,), (now - 1, now)))
    acts = [("scale", service, each) for each in sizes]
    if service.pdb:  # at the new size it may stay shut, and the move is then undone in half a minute
        s.quiet_for = 30
        if sizes[-1] > now and s.seed % 2 == 0:
            acts.append(("add_node", Node("b", cpu=2)))
    s.acts.append(("in_mid_move", urgent, *acts))


def interrupted(act):
    def theme(s):
        service, urgent = s.about_to_move()
        service.hesitates()
        s.acts.append(("in_mid_move", urgent, (act, service)))

    return theme


def daemon_last(s):
    """The lowest pods are a DaemonSet's. They go only where a PDB pins the rest, which cannot move."""
    pick = s.random
    s.nodes = [Node("a"), Node("b")]
    s.add(1, 1000, (0, 1), kind="DaemonSet")
    other = s.add(3, 1000, (0,), kind=pick.choice(("ReplicaSet", "Deployment")))
    s.add(5, 2000, (1,))
    if pick.random() < 0.7:
        s.pin(other)
    s.acts.append(("arrive", s.add(4, 3000)))


def mixed_moves(s):
    """Another theme's rules and shields, where most residents are Deployments and a small node is empty."""
    pick = s.random
    others = (mixed, mixed, mixed, gang, host_ports, anti_affinity, affinity, *(devices,) * HAS_DEVICES)
    pick.choice(others)(s)
    if not any(each.kind == "DaemonSet" for each in s.workloads):
        s.nodes.append(Node("b", cpu=2, gpus=s.nodes[0].gpus // 2))
    for each in s.workloads:
        if each.kind == "ReplicaSet" and each.homes:
            each.kind = "Deployment"
        each.labels[MOVES] = pick.choice(("First", "First", "WhenBlocked", "WhenBlocked", "Never"))
        each.labels[MOVABLE] = pick.choice(("unset", "unset", "true", "true", "false"))


def _by_name(*themes):
    return {each.__name__.replace("_", "-"): each for each in themes}


WITH_MOVES = {
    **_by_name(scattered, pinned_service, chain, equals, moves_first, never_moves, not_movable, recreate),
    **_by_name(evicted_first, full_quota, stuck_replacement, autoscaler, daemon_last, mixed_moves),
    **{f"{act}-in-mid-move": interrupted(act) for act in ("roll", "remove")},
}
THEMES = {
    **{how: shielded(how) for how in SHIELDS},
    **_by_name(
        *(resources, pod_slots, host_ports, affinity, anti_affinity, repelled, spread, volume_topology),
        *(exclusive_claim, attach_limit, unready_node, scheduler_name, bystander, placeholders),
        *(rolling_update, drain, lost_node, slow_victims, overtaken, jobs, gang, mixed),
        *(mixed_gang, retried_gang, elastic_gang, leader),
        *(small_victims, lost_zone, timed_out),
        *(devices, free_devices) * HAS_DEVICES,
    ),
    **WITH_MOVES,
}
LARGE = ("small-victims", "lost-zone")
_SLOW, _SLOW_SEED = "timed-out", 99
_COMMON = [name for name in THEMES if name not in (*LARGE, _SLOW)]
_CYCLE = [
    *_COMMON,
    *["mixed", "gang", "mixed-moves", "mixed", "pdb", "scattered", "mixed", "mixed-moves"] * 4,
    *["devices"] * 2 * HAS_DEVICES,
]
ONE_OF_EACH = len(LARGE) + len(_COMMON)  # so many seeds have every theme but the slow one


def theme_of(seed):
    """Every theme comes first. The large ones, which cost as much as a dozen others, come once in 500.

    So does the one that waits for minutes.
    """
    seed %= 500
    if seed == _SLOW_SEED:
        return _SLOW
    return LARGE[seed] if seed < len(LARGE) else _CYCLE[(seed - len(LARGE)) % len(_CYCLE)]
