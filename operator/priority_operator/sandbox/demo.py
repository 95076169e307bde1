"""The demo: three busy clusters, each under stock preemption and under the operator; and racing defaults."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Table

from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.model.view import CLASSES
from priority_operator.sandbox import objects
from priority_operator.sandbox.control_plane import Sandbox
from priority_operator.sandbox.install import Replica, install
from priority_operator.sandbox.objects import Object
from priority_operator.sandbox.programs import SandboxError

RACERS = 8  # creates at once: enough for several to pass the API server's own check
_RACE_ROUNDS = 5  # one race could be luck
_TIMEOUT = 60  # seconds for a step that takes a few
_POLL = 0.1  # seconds
_FAILED = "[red]failed[/]: all its work is lost"


def run_demo(sandbox: Sandbox, console: Console) -> None:
    def step[T](text: str, action: Callable[[], T]) -> T:
        with console.status(text):
            result = action()
        console.print(f"[green]✓[/] {text}")
        return result

    step(f"Starting Kubernetes {sandbox.options.version} on loopback", sandbox.start)
    stock = step(
        "Sending an urgent pod to a full cluster, under stock preemption", lambda: _scene(sandbox, "stock")
    )
    stock |= step("And to one that runs a training job", lambda: _training_scene(sandbox, "stock"))
    stock |= step("And to one whose free room is scattered", lambda: _scattered_scene(sandbox, "stock"))
    stock_race = step(f"Racing {RACERS} global defaults", lambda: _race(sandbox))
    step("Installing the operator: kubectl apply -k deploy/", lambda: _install(sandbox))
    ours = step(
        "Sending the same pod to the same cluster, with its class managed", lambda: _scene(sandbox, "managed")
    )
    ours |= step("And to the one with the training job", lambda: _training_scene(sandbox, "managed"))
    ours |= step(
        "And to the one with scattered room, under `moves: First`",
        lambda: _scattered_scene(sandbox, "managed"),
    )
    our_race = step(f"Racing {RACERS} global defaults again", lambda: _race(sandbox))

    table = Table("", "kube-scheduler alone", "with priority-operator", show_lines=True)
    for row in stock:
        table.add_row(row, stock[row], ours[row])
    table.add_row(f"Defaults admitted of {RACERS}\nat once, in {_RACE_ROUNDS} races", stock_race, our_race)
    console.print(table)
    console.print("The PDB covers its whole namespace, with `selector: {}`; the scheduler overlooks that.")
    _until(lambda: [each["status"]["outcome"] for each in _list(sandbox, "preemptions")] == ["Bound"] * 3)
    console.print("$ kubectl get preemptions", style="bold")
    console.out(sandbox.kubectl("get", "preemptions"), highlight=False)


def _install(sandbox: Sandbox) -> None:
    install(sandbox)
    replica = Replica(sandbox)
    replica.start()
    replica.wait_until_leading()


def _scene(sandbox: Sandbox, name: str) -> dict[str, str]:
    """Each node runs a database pod and a higher batch job. A PDB covers the database's namespace."""
    _clear(sandbox)
    urgent, database = f"urgent-{name}", f"database-{name}"
    cluster = [
        *(objects.namespace(database), objects.pdb("database", {}, database, minAvailable=2)),
        *(objects.priority_class("database", 100), objects.priority_class("batch", 200)),
        objects.priority_class(urgent, 10_000, managed=name == "managed"),
    ]
    for index in (1, 2):
        node = f"node-{index}"
        cluster.append(objects.node(node, cpu=4))
        cluster.append(objects.pod(f"database-{index}", "database", 2, node, age=86_400, namespace=database))
        cluster.append(objects.pod(f"batch-{index}", "batch", 2, node, age=600 * index))
    sandbox.apply(cluster)

    def settled() -> tuple[list[Object], Object] | None:
        pods = _list(sandbox, "pods")
        (pdb,) = (each for each in _list(sandbox, "pdb") if each["metadata"]["namespace"] == database)
        counted = pdb["status"]["currentHealthy"] == sum(
            pod["metadata"]["namespace"] == database for pod in pods
        )
        return (
            (pods, pdb["status"])
            if counted and all(pod["status"]["phase"] == "Running" for pod in pods)
            else None
        )

    before, _ = _until(settled)
    sandbox.apply([objects.pod("urgent", urgent, 2)])
    after, status = _until(settled)
    survivors = {pod["metadata"]["name"] for pod in after}
    healthy, needed = status["currentHealthy"], status["desiredHealthy"]
    verdict = "[green]intact[/]" if healthy >= needed else "[red]broken[/]"
    return {
        "Before": _layout(before),
        "After": _layout(after),
        "Evicted": ", ".join(name for pod in before if (name := pod["metadata"]["name"]) not in survivors),
        "The database's PDB": f"{verdict}: {healthy} healthy, {needed} needed",
    }


def _training_scene(sandbox: Sandbox, name: str) -> dict[str, str]:
    """A Job that cannot lose a pod fills one node, and two month-old web servers of its class another."""
    _clear(sandbox)
    training = objects.job(
        objects.pod("training", "batch", 1, "node-1", age=36_000), parallelism=4, backoffLimit=0
    )
    # A service's only replica would be a last resort, like the Job.
    web = objects.workload("Deployment", objects.pod("web", "batch", 2, age=30 * 86_400), replicas=2)
    web["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "node-2"}
    sandbox.apply([objects.node("node-1"), objects.node("node-2"), training, web])

    _until(lambda: len(_running(sandbox)) == 6)
    sandbox.apply([objects.pod("urgent", f"urgent-{name}", 1)])
    _until(
        lambda: (
            "urgent" in (names := _running(sandbox))
            and (names.count("training") == 4 or _job_failed(sandbox))
        )
    )
    evicted = "a training pod" if _running(sandbox).count("web") == 2 else "a web server"
    return {
        "Evicted, of two web servers\nand a 10-hour Job": evicted,
        "The training Job": _FAILED if _job_failed(sandbox) else "[green]running[/]: all 4 pods",
    }


def _scattered_scene(sandbox: Sandbox, name: str) -> dict[str, str]:
    """Two web servers take half a node each, and a lower Job all of a third. The urgent pod needs a node."""
    _clear(sandbox)
    render = objects.job(objects.pod("render", "batch", 4, "node-3", age=21_600), backoffLimit=0)
    sandbox.apply([objects.priority_class("web", 300), objects.node("node-3"), render])
    _until(lambda: _running(sandbox) == ["render"])
    for count in (1, 2):  # one by one, so that each has its own node
        web = objects.workload("Deployment", objects.pod("web", "web", 2), replicas=count)
        sandbox.apply([objects.node(f"node-{count}"), web])
        sandbox.kubectl("rollout", "status", "deployment/web", f"--timeout={_TIMEOUT}s")
    if name == "managed":
        sandbox.apply([objects.eviction_policy("moves-first", asPreemptor={"moves": "First"})])
        sandbox.kubectl(
            "wait", "evictionpolicy/moves-first", "--for=condition=Ready", f"--timeout={_TIMEOUT}s"
        )

    before = _list(sandbox, "pods")
    sandbox.apply([objects.pod("urgent", f"urgent-{name}", 4)])
    _until(lambda: "urgent" in (names := _running(sandbox)) and ("render" in names or _job_failed(sandbox)))
    after = [pod for pod in _list(sandbox, "pods") if _runs(pod)]
    return {
        "Scattered room, before": _layout(before, _app),
        "Scattered room, after": _layout(after, _app),
        "The 6-hour render Job": _FAILED
        if _job_failed(sandbox)
        else "[green]running[/]: a web server moved instead",
    }


def _runs(pod: Object) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def _name(pod: Object) -> str:
    return str(pod["metadata"]["name"])


def _app(pod: Object) -> str:
    return _name(pod).partition("-")[0]


def _running(sandbox: Sandbox) -> list[str]:
    return [_app(pod) for pod in _list(sandbox, "pods") if _runs(pod)]


def _job_failed(sandbox: Sandbox) -> bool:
    (job,) = _list(sandbox, "jobs")
    return any(each["type"] == "Failed" for each in job["status"].get("conditions", ()))


def _clear(sandbox: Sandbox) -> None:
    sandbox.kubectl("delete", "jobs,deployments,nodes", "--all")
    _until(lambda: not _list(sandbox, "pods"))


def _layout(pods: list[Object], label: Callable[[Object], str] = _name) -> str:
    nodes = sorted({pod["spec"]["nodeName"] for pod in pods})
    names = {node: [label(pod) for pod in pods if pod["spec"]["nodeName"] == node] for node in nodes}
    return "\n".join(f"{node}: {', '.join(names[node])}" for node in nodes)


def _race(sandbox: Sandbox) -> str:
    async def race() -> int:
        async with Api(Credentials(str(sandbox.kubeconfig))) as api:
            await asyncio.gather(*(api.get("/version") for _ in range(RACERS)))  # opens the connections
            racers = [
                objects.priority_class(f"default-{index}", index, globalDefault=True)
                for index in range(RACERS)
            ]
            await asyncio.gather(
                *(api.send("POST", CLASSES.path(), each) for each in racers), return_exceptions=True
            )
            winners = [each for each in (await api.get(CLASSES.path()))["items"] if each.get("globalDefault")]
            for each in winners:
                await api.send("DELETE", CLASSES.path(name=each["metadata"]["name"]))
            return len(winners)

    return ", ".join(str(asyncio.run(race())) for _ in range(_RACE_ROUNDS))


def _list(sandbox: Sandbox, kind: str) -> list[Object]:
    items: list[Object] = json.loads(sandbox.kubectl("get", kind, "--all-namespaces", "--output=json"))[
        "items"
    ]
    return items


def _until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + _TIMEOUT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"the cluster did not reach the expected state within {_TIMEOUT} seconds")
        time.sleep(_POLL)
    return result
