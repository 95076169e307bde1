"""A toy API server, scheduler and driver around the real planner and `step`, on a virtual clock.

Only CPU is scarce. The server keeps the truth and its history, by which the promises are judged.
"""

import random
from collections import Counter
from functools import cache
from itertools import count

import msgspec
from msgspec.structs import replace

from priority_operator.execution import actions as act
from priority_operator.execution.actions import Failure, Result
from priority_operator.execution.planning import Planning
from priority_operator.execution.records import records_of
from priority_operator.execution.recovery import resumed_runs
from priority_operator.execution.replacements import Replacements
from priority_operator.execution.run import new_run
from priority_operator.execution.step import step
from priority_operator.execution.together import contested, plans_of, unseen_of
from priority_operator.execution.world import World
from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.model.pods import BY_EVICTION
from priority_operator.planner import review
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects
from tests.support import offline

NODE_CPU = 4000
LAG = 3.1  # a promise is kept if it was true at some moment this recent
_READERS = Cluster().stores


def read(manifest):
    return _READERS[manifest["kind"]].read(msgspec.json.encode(manifest))


@cache
def _pod(priority, cpu, waiting, labels=(), gang=0):
    options = {"labels": dict(labels) | ({GROUP_LABEL: "gang"} if gang else {})}
    options["annotations"] = {GROUP_SIZE: str(gang)} if gang else {}
    return read(
        offline.pending("x", priority, cpu, **options)
        if waiting
        else offline.running("x", priority, cpu, "x", **options)
    )


@cache
def _fixed():
    classes = [
        objects.priority_class(name, int(name[1:]), name[0] == "m") for name in ("p1", "p2", "p9", "m6", "m9")
    ]
    return [(each["kind"], read(each)) for each in (*classes, *map(objects.node, "abc"))]


def cpu(pod):
    return pod.template.requests["cpu"]


class Server:
    def __init__(self):
        self.now, self.log, self.objects = float(offline.NOW), [], {kind: {} for kind in _READERS}
        self.pods, self.records = self.objects["Pod"], self.objects["Preemption"]
        self.history, self.evictions, self.denies, self._versions = [], [], set(), count(1)
        for kind, value in _fixed():
            self.put(kind, value.key, value)

    def put(self, kind, key, value):
        if kind == "Pod" and value and value.waiting:
            value = replace(value, waiting=replace(value.waiting, version=next(self._versions)))
        self.objects[kind] = stored = {**self.objects[kind], key: value}
        if value is None:
            del stored[key]
        self.pods, self.records = self.objects["Pod"], self.objects["Preemption"]
        self.log.append((kind, key, value))
        self.history.append((self.now, dict(self.objects)))
        return value

    def add_pod(self, name, like, node=""):
        self.put(
            "Pod",
            f"default/{name}",
            replace(like.named(name), uid=name, node=node, started=self.now - len(self.log)),
        )

    def recent_states(self):
        older = [state for at, state in self.history if at < self.now - LAG]
        return older[-1:] + [state for at, state in self.history if at >= self.now - LAG]

    def count_pdb(self):
        """Two of the guarded pods must stay."""
        healthy = sum(each.runs and "guarded" in each.template.labels for each in self.pods.values())
        if pdb := self.objects["PodDisruptionBudget"].get("default/pdb"):
            status = replace(pdb.status, disruptions_allowed=max(0, healthy - 2))
            self.put("PodDisruptionBudget", pdb.key, replace(pdb, status=status))

    def terminate(self, pod, reason=""):
        self.put("Pod", pod.key, replace(pod, deadline=self.now + 30, disruption=reason))
        self.count_pdb()

    def nominate(self, seen, node):
        pod = self.pods.get(seen.key)
        if not pod or pod.node or pod.nominated != seen.nominated:
            return Failure.Conflict
        return self.put(
            "Pod", pod.key, replace(pod, waiting=replace(pod.waiting, nominated=node, nominated_by_us=True))
        ).waiting.version

    def evict(self, victim, dry_run):
        pod, pdb = self.pods.get(victim.key), self.objects["PodDisruptionBudget"].get("default/pdb")
        if not pod:
            return Failure.Conflict
        if pod.uid in self.denies:
            return Failure.Denied
        if pod.runs and pdb and "guarded" in pod.template.labels and not pdb.allowed:
            return Failure.PDB
        if not dry_run:
            self.evictions.append(pod.uid)
            self.terminate(pod, BY_EVICTION)
        return None

    def schedule(self):
        pending = sorted(
            (each for each in self.pods.values() if each.queued), key=lambda each: -each.priority
        )
        for pod in pending:
            for node in sorted(self.objects["Node"], key=lambda node: node != pod.nominated):
                others = (each for each in self.pods.values() if each.uid != pod.uid)
                used = sum(
                    cpu(each)
                    for each in others
                    if each.node == node or (each.nominated == node and each.priority >= pod.priority)
                )
                if used + cpu(pod) <= NODE_CPU:
                    self.put(
                        "Pod",
                        pod.key,
                        replace(pod, node=node, waiting=None, phase="Running", started=self.now),
                    )
                    break


class Task:
    def __init__(self, run, cluster):
        self.run, self.contested, self.todo, self.results = run, contested(cluster, run.plan), [], []


class Game:
    """One interleaving. With `restart_at`, the leader dies after that many steps."""

    def __init__(self, seed, restart_at=None):
        self.rng, self.steps, self.restart_at = random.Random(seed), 0, restart_at
        self.calm, self.endings = False, Counter()
        self.set_up()
        self.restart()

    def set_up(self):
        rng = self.rng
        server = self.server = Server()
        for node in "abc":
            for index, size in enumerate(rng.choice(((2, 2), (1, 1, 2), (1, 3), (4,)))):
                labels = (("guarded", "yes"),) * (rng.random() < 0.5)
                server.add_pod(f"{node}{index}", _pod(rng.choice((1, 1, 2)), size, False, labels), node)
        if rng.random() < 0.5:
            server.put("PodDisruptionBudget", "default/pdb", read(offline.pdb("pdb", {"guarded": "yes"}, 0)))
            server.count_pdb()
        gang = rng.choice((0, 0, 2, 3))
        for index in range(gang or rng.randint(1, 2)):
            server.add_pod(f"urgent{index}", _pod(6, rng.choice((1, 2, 3, 4)), True, gang=gang))

    # The operator

    def restart(self):
        for task in getattr(self, "tasks", ()):  # what it had sent may still arrive
            for action in task.todo:
                if self.rng.random() < 0.5 and not isinstance(action, act.Review):
                    self._request(action)
        self.cluster, self.seen, self.unsaved, self.denied, self.planned_at = (
            Cluster(),
            len(self.server.log),
            [],
            {},
            -1,
        )
        self.replacements = Replacements()
        for kind, stored in self.server.objects.items():
            for key, value in stored.items():
                self.cluster.stores[kind].replace(key, value)
        orphans = [each for each in self.server.records.values() if not each.finished]
        self.tasks = [
            Task(run, self.cluster) for run in resumed_runs(self.cluster, orphans, (), self.server.now)
        ]

    def watch(self):
        log = self.server.log
        end = len(log) if self.calm or self.rng.random() < 0.6 else self.rng.randint(self.seen, len(log))
        for kind, key, value in log[self.seen : end]:
            old = self.cluster.stores[kind].get(key)
            self.cluster.stores[kind].replace(key, value)
            if kind == "Pod":
                self.replacements.pod_changed(old, value, self.server.now)
        self.seen = end

    def plan(self):
        if self.planned_at == self.seen:
            return
        self.planned_at, runs = self.seen, [each.run for each in self.tasks]
        busy = {each.pod.uid for run in runs for each in run.plan.assignments}
        unseen = unseen_of(runs, self.replacements)._replace(denied=self.denied)
        planning = Planning(self.cluster, self.server.now, plans_of(runs), [], unseen)
        for pod in sorted(self.cluster.pods.values(), key=lambda each: -each.priority):
            if pod.queued and pod.template.never_preempts and pod.uid not in busy:
                answer = planning.answer(pod)
                busy |= {each.uid for each in answer.pods}
                if isinstance(answer.decision, Plan):
                    run = new_run(answer.decision, self.server.now, dry_run=self.rng.random() < 0.3)
                    self.tasks.append(Task(run, self.cluster))
                elif pod.nominated and all(each.uid != pod.uid for each in self.replacements.pods.values()):
                    self.server.nominate(pod, "")

    def advance(self, task):
        if task.todo:
            task.results.append(self._perform(task.todo.pop(self.rng.randrange(len(task.todo)))))
        if task.todo:
            return
        earlier = self.tasks[: self.tasks.index(task)]
        its_turn = all(task.contested.isdisjoint(each.contested) for each in earlier if each.run.evicting)
        self.server.now += 0.001
        before, now = task.run, self.server.now
        task.run, upcoming = step(
            before, task.results, World(self.cluster, now, self.replacements, its_turn=its_turn)
        )
        self.replacements.follow(task.run, now)
        task.todo, task.results = [] if isinstance(upcoming, act.Wait) else upcoming, []
        for action in task.todo:
            if isinstance(action, act.Evict):
                self._judge(
                    task.run,
                    action.victim,
                    first=not before.sent and not before.doubted and not before.evicted_at,
                )
        records = records_of(task.run, now)
        for record in records:
            self.cluster.ledger.note(record)
        if task.run.ended:
            self.tasks.remove(task)
            self.unsaved += records
            self.denied |= task.run.denied
            self.endings[task.run.ending] += 1
            self.planned_at = -1
        self.steps += 1
        if self.steps == self.restart_at:
            self.restart()

    def save(self):
        while self.unsaved:
            record = self.unsaved.pop(0)
            self.server.put("Preemption", record.name, record)

    def _perform(self, action):
        now = self.server.now
        if isinstance(action, act.Review):
            runs = [each.run for each in self.tasks]
            draft = Draft(
                self.cluster,
                now,
                plans_of(runs, action.plan.priority),
                unseen=unseen_of(runs, self.replacements),
            )
            verdict = review.verdict_on(draft, action.plan, action.remaining, action.closely, action.started)
            return Result(act.Reviewed(verdict, now), now)
        fault = "" if self.calm else self.rng.choices(("", "request", "reply", "throttled"), (85, 5, 7, 3))[0]
        outcome = None if fault in ("request", "throttled") else self._request(action)
        if fault:
            outcome = Failure.Throttled if fault == "throttled" else Failure.NoAnswer
        return Result(act.Failed(action, outcome) if isinstance(outcome, Failure) else outcome, now)

    def _request(self, action):
        server = self.server
        match action:
            case act.Nominate(pod, node):
                version = server.nominate(pod, node)
                return version if isinstance(version, Failure) else act.Nominated(pod, version)
            case act.Verify(_, with_pods):
                kinds = ("EvictionPolicy", "Node", "Deployment", *(("Pod",) * with_pods))
                return act.Verified(
                    all(self.cluster.stores[kind] == server.objects[kind] for kind in kinds), with_pods
                )
            case act.ReadPdbs():
                return act.PdbsRead(server.objects["PodDisruptionBudget"])
            case act.WriteRecord(record) if record.name not in server.records:
                server.put("Preemption", record.name, record)
            case act.DryRun(pod):
                return server.evict(pod, dry_run=True) or act.Done()
            case act.Evict(victim):
                return server.evict(victim.pod, dry_run=False) or act.Evicted(victim)
            case act.Confirm(victim):
                return act.Confirmed(victim, victim.pod.uid in server.evictions)
        return act.Done()

    # The promises

    def _judge(self, run, chosen, first):
        victim = chosen.pod
        states, parts = self.server.recent_states(), run.plan.assignments
        doomed = {each.pod.uid for each in run.plan.victims}
        assert all(each.name in self.server.records for each in run.records) and run.records, "no record"
        assert victim.priority < run.plan.priority, "not of lower priority"
        assert any("stop" not in state["EvictionPolicy"] for state in states), "a policy forbids it"

        def waiting(state):
            pods = (state["Pod"].get(each.pod.key) for each in parts)
            return [(pod, each.node) for pod, each in zip(pods, parts, strict=True) if not (pod and pod.node)]

        def all_fit(state, without, nodes=None):
            need = Counter()
            for pod, node in waiting(state):
                need[node] += cpu(pod)
            running = [each for each in state["Pod"].values() if each.runs and each.uid not in without]
            return all(
                node in state["Node"]
                and need[node] + sum(cpu(each) for each in running if each.node == node) <= NODE_CPU
                for node in nodes or need
            )

        def others_wait(state):
            ours = {each.pod.uid for each in parts}
            return any(each.waiting and each.uid not in ours for each in state["Pod"].values())

        held = [
            each
            for each in states
            if waiting(each) and all(pod and pod.nominated == node for pod, node in waiting(each))
        ]
        assert held, "the room was not held for every member"
        assert any(all_fit(state, doomed) for state in held), "it would not fit"
        needed = (
            others_wait(state) or not all_fit(state, doomed - {victim.uid}, (victim.node,)) for state in held
        )
        assert any(needed), "the victim could have been spared"
        if first and self.server.objects["PodDisruptionBudget"]:

            def pdb_allows(state):
                guarded = [
                    each for each in state["Pod"].values() if each.runs and "guarded" in each.template.labels
                ]
                return sum(each.uid in doomed for each in guarded) <= max(0, len(guarded) - 2)

            read_since = [state for at, state in self.server.history if at >= run.started] + states
            assert any(map(pdb_allows, [self._state_at(run.started), *read_since])), (
                "the PDB does not allow all"
            )

    def _state_at(self, moment):
        return [state for at, state in self.server.history if at <= moment][-1]

    # Everyone else

    def disturb(self):
        rng, server = self.rng, self.server
        pods = list(server.pods.values())
        running, pending = [each for each in pods if each.runs], [each for each in pods if each.waiting]
        name = f"new{len(server.log)}"
        match rng.randrange(9):
            case 0:
                server.add_pod(name, _pod(9, rng.choice((1, 2, 4)), True))
            case 1:
                server.add_pod(name, _pod(9, 1, False), rng.choice("abc"))
            case 2 if pending:
                pod = rng.choice(pending)
                gang = pod.template.lifecycle.gang
                like = _pod(
                    pod.priority, cpu(pod) // 1000, True, (("new", "label"),), gang.size if gang else 0
                )
                server.put("Pod", pod.key, replace(pod, template=like.template))
            case 3 if pending:
                server.put("Pod", rng.choice(pending).key, None)
            case 4 if pending:
                server.nominate(rng.choice(pending), "")
            case 5 if running:
                server.terminate(rng.choice(running))
            case 6 if running:
                server.denies.add(rng.choice(running).uid)
            case 7:
                spec = rng.choice(
                    (
                        {
                            "clusterBudget": {"maxEvictions": 0},
                            "podSelector": {"matchLabels": {"of": "nobody"}},
                        },
                        {"asVictim": {"protected": True}},
                    )
                )
                server.put("EvictionPolicy", "stop", read(objects.eviction_policy("stop", **spec)))
            case 8:
                server.put("Node", rng.choice("abc"), None)

    def finish_pod(self):
        for pod in [each for each in self.server.pods.values() if each.deadline][: None if self.calm else 1]:
            self.server.put("Pod", pod.key, None)

    def tick(self):
        self.server.now += self.rng.choice((0.01, 0.1, 0.3, 0.3, 4))

    def _some_task(self):
        if self.tasks:
            self.advance(self.rng.choice(self.tasks))

    def turns(self):
        """What may happen next, with its weight."""
        return {
            self._some_task: 45, self.watch: 14, self.plan: 8, self.tick: 14, self.disturb: 6,
            self.finish_pod: 4, self.server.schedule: 4, self.save: 3, self.restart: 1,
        }  # fmt: skip

    def play(self, length=60):
        self.plan()
        turns = self.turns()
        for turn in self.rng.choices(list(turns), list(turns.values()), k=length):
            turn()
        self._calm_down()
        recorded = sorted(uid for each in self.server.records.values() for uid in each.status.evicted)
        assert all(each.finished for each in self.server.records.values()), "a record was left open"
        assert recorded == sorted(set(self.server.evictions)), "records and evictions differ"
        return self

    def _calm_round(self):
        """Returns whether all is over."""
        for turn in (self.finish_pod, self.server.schedule, self.save, self.watch, self.plan):
            turn()
        self.server.now += 0.3
        return not self.tasks and not self.unsaved

    def _calm_down(self):
        self.calm = True
        for _ in range(200):
            if self._calm_round():
                return
            for task in list(self.tasks):
                while task in self.tasks and (self.advance(task) or task.todo):
                    self.watch()
        raise AssertionError(f"it does not end: {self.endings}")
