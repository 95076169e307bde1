"""The toy cluster of `virtual.py`, with Deployments and a StatefulSet whose pods get moved."""

from collections import Counter
from functools import cache

from msgspec.structs import replace

from priority_operator.execution import actions as act
from priority_operator.execution import leftovers
from priority_operator.execution.actions import Failure
from priority_operator.model.pods import Waiting
from priority_operator.policy.place_holders import holder_manifest
from priority_operator.sandbox import objects
from tests.support import offline
from tests.support.virtual import Game, Server, _pod, read


@cache
def _replica(app, cpu, detached=False):
    return read(offline.replica("x", 2, cpu, "x", app, 1, "r1" + ".moving" * detached))


@cache
def _database():
    return read(offline.running("db-0", 2, 1, "x", owner="StatefulSet/db", labels={"app": "db"}))


@cache
def _deployment(app, replicas, surge):
    return read(offline.deployment(app, replicas, strategy={"rollingUpdate": {"maxSurge": surge}}))


@cache
def _policy(name):
    spec = {
        "first": {"asPreemptor": {"moves": "First"}},
        "movable": {"podSelector": {"matchLabels": {"app": "db"}}, "asVictim": {"movable": True}},
    }
    return read(objects.eviction_policy(name, **spec[name]))


def _app(pod):
    return pod.template.labels.get("app")


class ServerWithControllers(Server):
    def __init__(self):
        self.sizes = {}  # by app, for as long as its ReplicaSet exists
        # By app, the Ready pods that it would have were it not for moves.
        self.owed, self.never_ready, self.full_quota, self.has_database = Counter(), set(), set(), False
        super().__init__()

    def of(self, app, state=None):
        pods = (state or self.objects)["Pod"].values()
        return [each for each in pods if _app(each) == app and not each.deadline]

    def ready(self, app):
        return sum(each.ready and each.runs for each in self.of(app))

    def deployment(self, app):
        return self.objects["Deployment"].get(f"default/{app}")

    def change(self, app, **fields):
        if (deployment := self.deployment(app)) and replace(deployment, **fields) != deployment:
            self.put("Deployment", deployment.key, replace(deployment, **fields))

    def make(self, like, name):
        pod = replace(like.named(name), uid=f"{name}.{len(self.log)}", node="", ready=False, started=self.now)
        self.put("Pod", pod.key, replace(pod, phase="Pending", waiting=Waiting(since=self.now)))

    def lose(self, pod):
        """A loss that is no move's doing."""
        self.owed[_app(pod)] -= pod.ready

    def control(self):
        for app, cpu in self.sizes.items():
            attached = [each for each in self.of(app) if not each.template.lifecycle.detached]
            surplus = len(attached) - self.deployment(app).replicas
            self.change(app, refused=surplus < 0 and app in self.full_quota)
            if surplus < 0 and app not in self.full_quota:
                self.make(_replica(app, cpu), f"{app}-{len(self.log)}")
            elif surplus > 0:
                pod = min(attached, key=lambda each: (bool(each.node), each.ready, -each.started))
                self.terminate(pod) if pod.node else self.put("Pod", pod.key, None)
        if self.has_database and "default/db-0" not in self.pods:
            self.make(_database(), "db-0")

    def start_up(self):
        for pod in [each for each in self.pods.values() if each.runs and not each.ready]:
            if _app(pod) not in self.never_ready:
                self.put("Pod", pod.key, replace(pod, ready=True))

    def relabel(self, seen, detached):
        pod = self.pods.get(seen.key)
        if not pod or pod.template.lifecycle.detached == detached:
            return Failure.Conflict
        like = _replica(_app(pod), pod.template.requests["cpu"] // 1000, detached)
        self.put("Pod", pod.key, replace(pod, template=like.template))
        return None


class GameWithMoves(Game):
    def set_up(self):
        rng = self.rng
        server = self.server = ServerWithControllers()
        server.sizes = {"web": rng.choice((1, 2)), "api": rng.choice((1, 1, 2, 3))}
        for node in "abc":
            room = rng.choice((1, 2, 3, 3, 4))
            while (app := rng.choice(("web", "web", "api", "api", "db", "batch"))) and room:
                cpu = server.sizes.get(app, 1)
                if cpu > room:
                    break
                room, name = room - cpu, f"{app}-{len(server.log)}"
                if app in server.sizes:
                    server.add_pod(name, _replica(app, cpu), node)
                elif app == "db" and not server.has_database:
                    server.has_database = True
                    server.add_pod("db-0", _database(), node)
                else:
                    server.add_pod(name, _pod(rng.choice((1, 1, 9)), 1, False), node)
        for app in server.sizes:
            server.owed[app] = server.ready(app)
            server.put(
                "Deployment", f"default/{app}", _deployment(app, server.ready(app), rng.choice((1, 2)))
            )
        for name in ("first", "movable"):
            if rng.random() < 0.8:
                server.put("EvictionPolicy", name, _policy(name))
        gang = rng.choice((0, 0, 0, 2))
        for index in range(gang or rng.choice((1, 1, 2))):
            server.add_pod(f"urgent{index}", _pod(6, rng.choice((3, 4, 4)), True, gang=gang))
        self.undone, self.upset = 0, False

    # The operator

    def restart(self):
        super().restart()
        leftovers.resume_holds(self.cluster, self.replacements, self.server.now)

    def tidy(self):
        server, now = self.server, self.server.now
        self.replacements.forget_old(now)
        runs = [each.run for each in self.tasks]
        for chore in list(leftovers.chores(self.cluster, runs, self.replacements)):
            if not self.calm and self.rng.random() < 0.2:
                continue  # the request fails
            match chore:
                case leftovers.HandOver(pod, node):
                    server.nominate(pod, node)
                case leftovers.RemoveHolder(pod) if pod.key in server.pods:
                    server.put("Pod", pod.key, None)
                case leftovers.Reattach(pod) if _app(pod) in server.sizes:
                    self.undone += server.relabel(pod, False) is None
                case leftovers.Reattach(pod) if pod.key in server.pods:
                    server.terminate(server.pods[pod.key])

    def _request(self, action):
        server = self.server
        match action:
            case act.Detach(victim):
                assert any(
                    each.uid == victim.pod.uid
                    for record in server.records.values()
                    for each in record.spec.victims
                ), "detached without a record"
                return server.relabel(victim.pod, True) or act.Done()
            case act.HoldPlace(pod, node, against_equals):
                manifest = holder_manifest(self.cluster, pod, against_equals)
                name = manifest["spec"]["priorityClassName"]
                manifest["metadata"] |= {
                    "namespace": self.cluster.home,
                    "creationTimestamp": offline.ago(offline.NOW - int(server.now)),
                }
                manifest["spec"]["priority"] = int(name[1:] or 0)
                holder = read(manifest | {"status": {"nominatedNodeName": node}})
                server.put("Pod", holder.key, holder)
                return act.Done()
            case act.Evict(victim) if not victim.starts_first and (pod := server.pods.get(victim.pod.key)):
                outcome = super()._request(action)
                if pod.runs and isinstance(outcome, act.Evicted):
                    server.lose(pod)
                return outcome
        return super()._request(action)

    def advance(self, task):
        before = task.run.moves.keys()
        super().advance(task)
        for app in {
            _app(each.pod) for each in task.run.plan.moves if each.pod.uid in task.run.moves.keys() - before
        }:
            going = (
                each
                for other in self.tasks
                for each in other.run.plan.moves
                if each.starts_first and _app(each.pod) == app and each.pod.uid in other.run.moves
                if other.run.victims[each.pod.uid].name in ("Planned", "Sent") and not other.run.ending
            )
            deployment = self.cluster.deployments.get(f"default/{app}")
            assert not deployment or len(list(going)) <= deployment.surge, "more extra pods than its surge"

    # The promises

    def _judge(self, run, chosen, first):
        if not chosen.move:
            waiting = [each for each in run.plan.moves if run.victims[each.pod.uid].name == "Planned"]
            assert not waiting, "evicted before the moves had succeeded"
        elif not chosen.starts_first:
            assert any(
                each.nominated == chosen.move.node and each.name.endswith(chosen.pod.uid)
                for state in self.server.recent_states()
                for each in state["Pod"].values()
            ), "its place was not held"
        if not chosen.serves:
            super()._judge(run, chosen, first)

    def _check_services(self):
        for app in self.server.sizes:
            assert self.server.ready(app) >= self.server.owed[app], "a move left a service short"

    # Everyone else

    def disturb(self):
        rng, server = self.rng, self.server
        if not server.sizes:
            return
        app = rng.choice(sorted(server.sizes))
        match rng.randrange(10):
            case 0:
                server.never_ready.add(app)
            case 1:
                server.full_quota.add(app)
            case 2:  # an autoscaler
                replicas = max(0, server.deployment(app).replicas + rng.choice((-1, 1)))
                server.change(app, replicas=replicas)
                server.owed[app], self.upset = min(server.owed[app], replicas), True
            case 3:  # a rollout
                server.change(app, steady=False)
            case 4:
                del server.sizes[app]
                server.put("Deployment", f"default/{app}", None)
                for pod in server.of(app):
                    if not pod.template.lifecycle.detached:
                        server.terminate(pod) if pod.node else server.put("Pod", pod.key, None)
            case 5 if pods := [each for each in server.of(app) if each.runs]:
                server.lose(pod := rng.choice(pods))
                server.terminate(pod)
                self.upset = True
            case 6:
                server.make(_pod(1, 1, False), f"thief{len(server.log)}")
            case 7:
                server.add_pod(f"higher{len(server.log)}", _pod(9, rng.choice((1, 2)), True))
                self.upset = True
            case 8 if urgent := [
                each for each in server.pods.values() if each.priority == 6 and each.waiting
            ]:
                server.put("Pod", rng.choice(urgent).key, None)
            case 9 if pods := server.of(app):
                server.denies.add(rng.choice(pods).uid)

    def turns(self):
        server = self.server

        def checked(turn):
            return lambda: (turn(), self._check_services())

        turns = super().turns() | {
            self._some_task: 90, self.watch: 24, self.disturb: 3, self.finish_pod: 6, server.schedule: 10,
            server.control: 10, server.start_up: 6, self.tidy: 6,
        }  # fmt: skip
        return {checked(turn): weight for turn, weight in turns.items()}

    def _calm_round(self):
        server, changes = self.server, len(self.server.log)
        for turn in (self.watch, self.tidy, server.control, server.schedule, server.start_up):
            turn()
            self._check_services()
        over = super()._calm_round()
        if len(server.log) == changes:  # nothing but a deadline can change anything
            server.now += 2 if any(each.todo or not each.run.moves for each in self.tasks) else 20
        return over and len(server.log) == changes and not self.cluster.place_holders

    def play(self, length=160):
        super().play(length)
        server = self.server
        assert not [each for each in server.pods.values() if each.template.lifecycle.detached], (
            "a pod stays detached"
        )
        for app in ("web", "api"):
            wanted = server.deployment(app).replicas if app in server.sizes else 0
            assert len(server.of(app)) <= wanted, "an extra pod stays"
        last = [
            each for record in server.records.values() for each in record.casualties if each.name == "db-0"
        ]
        if last and all(each.move for each in last) and not self.upset:
            assert server.pods["default/db-0"].node, "a move left a pod Pending"
        return self
