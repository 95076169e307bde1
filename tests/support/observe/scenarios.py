"""Busy pools that get bursts of urgent pods, for playing under Observe and after adoption."""

import random

from priority_operator.sandbox import objects
from tests.support.twin.scenarios import HOUR, MOVES, POLICY, Node, Scenario


class Pool(Scenario):
    def __init__(self, seed, theme=None):
        super().__init__(seed, "resources")
        theme = theme or THEMES[seed % len(THEMES)]
        self.theme = theme.__name__.replace("_", "-")
        self.random = random.Random(f"{self.theme} {seed}")
        self.nodes = [Node("ab"[index % 2]) for index in range(self.random.randint(3, 5))]
        self.workloads, self.acts = [], []
        theme(self)

    def populate(self, pdbs=0.0):
        pick = self.random
        self.fill((1, 1, 1, 2, 2))
        for each in self.residents:
            each.age = pick.randint(60, 10 * HOUR)
            each.kind = "Deployment" if each.kind == "ReplicaSet" and pick.random() < 0.6 else "StatefulSet"
            if pick.random() < pdbs:
                each.pdb = pick.choice(({"maxUnavailable": pick.randint(0, 1)}, {"minAvailable": 1}))

    def burst(self, workloads=1, most=5, **fields):
        pick = self.random
        arrivals = [
            self.add(
                pick.randint(3, 5),
                pick.choice((1000, 1000, 2000, 2000, 3000, 4000)),
                replicas=pick.randint(2, most),
                **fields,
            )
            for _ in range(workloads)
        ]
        self.acts.append(("arrive", *arrivals))
        return arrivals

    def stop_slowly(self):
        """The scheduler then preempts again for pods whose room another has taken."""
        for each in self.residents:
            each.annotations[objects.STOP_SECONDS] = str(self.random.choice((0.5, 1, 2)))


def burst(s):
    s.populate()
    s.burst(most=6)


def pdbs(s):
    s.populate(pdbs=0.7)
    s.burst()


def gang(s):
    s.populate(pdbs=0.3)
    s.burst(most=4, kind="StatefulSet", gang=True)


def budget(s):
    s.populate()
    s.budget = s.random.randint(1, 3)
    for each in s.residents:
        each.labels[POLICY] = s.random.choice(("budget", "budget", "budget", "protected", "min-run-time"))
    s.burst()


def retries(s):
    s.populate(pdbs=0.2)
    s.stop_slowly()
    for priority, each in enumerate(s.burst(3, most=3), 3):  # each overtakes the one before
        each.priority = priority


def two_bursts(s):
    s.populate(pdbs=0.4)
    s.stop_slowly()
    s.burst(most=3)
    s.burst(most=3, kind="StatefulSet", gang=s.random.random() < 0.3)


def groups_as_victims(s):
    s.populate()
    for each in s.residents:
        if each.kind == "StatefulSet" and each.replicas > 1 and s.random.random() < 0.6:
            each.gang = True
    s.burst(most=4)


def spare_room(s):
    """Replacements find room, so PDBs recover and pods can be moved."""
    s.populate(pdbs=0.5)
    s.nodes += [Node("a", cpu=s.random.randint(1, 2)) for _ in range(2)]
    (urgent,) = s.burst(most=3)
    urgent.millicores = s.random.choice((3000, 4000))
    if s.random.random() < 0.3:
        urgent.labels[MOVES] = "First"


THEMES = (burst, pdbs, gang, budget, retries, two_bursts, groups_as_victims, spare_room)


def growth(s):
    """A Deployment grows by 6 pods on a full pool. Each node has two young pods and one old."""
    s.nodes = [Node("a") for _ in range(8)]
    web = s.add(4, 2000, (0, 0), kind="Deployment")
    s.add(1, 1000, (1, 2, 3, 4, 5, 6, 7) * 2, kind="StatefulSet", age=600)
    s.add(1, 2000, (1, 2, 3, 4, 5, 6, 7), kind="StatefulSet", age=10 * HOUR)
    s.stop_slowly()
    s.acts.append(("scale", web, 8))


def one_pdb(s):
    """Ten victims are under one PDB that allows two."""
    s.nodes = [Node("a", cpu=2) for _ in range(5)]
    s.add(1, 1000, (0, 1, 2, 3, 4) * 2, kind="StatefulSet", age=HOUR, pdb={"maxUnavailable": 2})
    s.acts.append(("arrive", s.add(4, 1000, replicas=10)))
