"""The `priority-operator` command."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from priority_operator.sandbox.programs import FOLDER_VARIABLE, VERSIONS, SandboxError

if TYPE_CHECKING:
    from priority_operator.sandbox.control_plane import Sandbox

app = typer.Typer(
    help="Pod priority policy and safe preemption.", no_args_is_help=True, pretty_exceptions_enable=False
)

Version = Annotated[
    str,
    typer.Option(
        help=f"The Kubernetes version: {VERSIONS[0]} to {VERSIONS[-1]}. "
        f"For another, name a folder of its programs in ${FOLDER_VARIABLE}."
    ),
]
Kubeconfig = Annotated[str, typer.Option(help="Without it: $KUBECONFIG, or the pod's credentials.")]
Namespace = Annotated[str, typer.Option(envvar="POD_NAMESPACE", help="Where the operator is installed.")]


@app.command()
def run(
    kubeconfig: Kubeconfig = "",
    listen: Annotated[str, typer.Option(help="The address for both ports. Without it: all.")] = "",
    webhook_port: Annotated[int, typer.Option(min=1, max=65535, help="Serves the webhooks.")] = 9443,
    http_port: Annotated[
        int, typer.Option(min=1, max=65535, help="Serves /readyz, /healthz and /metrics.")
    ] = 8080,
    namespace: Namespace = "priority-operator",
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            help="Make room for pods of this profile of the stock scheduler. Repeat it for several. "
            "Without it: default-scheduler and gke.io/optimize-utilization-scheduler."
        ),
    ] = None,
    verbose: Annotated[bool, typer.Option(help="Also log why each plan is given up.")] = False,
) -> None:
    """Run the operator."""
    import kopf
    import uvloop

    from priority_operator.client.credentials import Credentials, CredentialsError
    from priority_operator.controller.run import run as run_replica
    from priority_operator.model.view import SCHEDULER_NAMES

    kopf.configure(log_format=kopf.LogFormat.JSON)
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("kopf").setLevel(logging.CRITICAL)  # it logs every denial and retry as an error
    logging.getLogger("priority_operator").setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        names = tuple(scheduler_name or SCHEDULER_NAMES)
        replica = run_replica(Credentials(kubeconfig), namespace, listen, webhook_port, http_port, names)
        # Not `uvloop.run`, which would wait for any task of Kopf's that is slow to end.
        uvloop.new_event_loop().run_until_complete(replica)
    except* (CredentialsError, OSError) as errors:
        _fail(errors.exceptions[0])


@app.command()
def configure_admission(kubeconfig: Kubeconfig = "", namespace: Namespace = "priority-operator") -> None:
    """Keep the admission rules, the webhooks' match conditions and their certificate current."""
    import asyncio

    from pythonjsonlogger.json import JsonFormatter

    from priority_operator.client.credentials import Credentials, CredentialsError
    from priority_operator.controller.admission.configurer import configure

    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter("%(message)s", timestamp=True))
    handler.addFilter(_add_severity)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("priority_operator").setLevel(logging.INFO)
    try:
        asyncio.run(configure(Credentials(kubeconfig), namespace))
    except* (CredentialsError, OSError) as errors:
        _fail(errors.exceptions[0])


def _add_severity(record: logging.LogRecord) -> bool:
    """In the words that Kopf's format gives `run`."""
    record.severity = record.levelname.lower().replace("warning", "warn")
    return True


@app.command()
def manifests(
    image: Annotated[str, typer.Option(help="The image that you built and pushed.")],
    allow_pdb_override: Annotated[
        bool,
        typer.Option(
            "--allow-pdb-override", help="Grant the right to delete pods, which `overridePDBsAfter` needs."
        ),
    ] = False,
) -> None:
    """Print what `kubectl apply -f -` needs to install the operator."""
    import yaml

    from priority_operator.policy.cluster import NAME
    from priority_operator.sandbox.install import DEPLOY

    parts = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["resources"]
    documents = [each for part in parts for each in yaml.safe_load_all((DEPLOY / part).read_text())]
    for document in documents:
        if document["kind"] == "Deployment":
            document["spec"]["template"]["spec"]["containers"][0]["image"] = image
        if allow_pdb_override and (document["kind"], document["metadata"]["name"]) == ("ClusterRole", NAME):
            document["rules"].append({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]})
    yaml.safe_dump_all(documents, sys.stdout, sort_keys=False)


@app.command()
def demo(version: Version = VERSIONS[-1]) -> None:
    """Compare stock preemption with the operator, on a real control plane on loopback."""
    from rich.console import Console

    from priority_operator.sandbox.demo import run_demo

    with _sandbox(version, stop_seconds=1) as sandbox:
        run_demo(sandbox, Console())


@app.command()
def sandbox(
    version: Version = VERSIONS[-1],
    nodes: Annotated[int, typer.Option(min=0, help="How many simulated 4-CPU nodes to start with.")] = 3,
    stop_seconds: Annotated[float, typer.Option(min=0, help="How long simulated pods take to stop.")] = 1,
    operator: Annotated[bool, typer.Option(help="Install and run the operator.")] = True,
) -> None:
    """Keep a local cluster up for trying things with kubectl, until Ctrl-C."""
    from priority_operator.sandbox import objects
    from priority_operator.sandbox.install import Replica, install

    with _sandbox(version, stop_seconds) as cluster:
        cluster.start()
        cluster.apply([objects.node(f"node-{number}") for number in range(1, nodes + 1)])
        if operator:
            install(cluster)
            Replica(cluster).start()
        print(f"The sandbox is up, with logs in {cluster.folder}. Ctrl-C ends it. In another shell:\n")
        print(f"  export KUBECONFIG={cluster.kubeconfig}")
        print(f'  export PATH="{cluster.programs}:{Path(sys.executable).parent}:$PATH"', flush=True)
        signal.pause()


@contextmanager
def _sandbox(version: str, stop_seconds: float) -> Iterator[Sandbox]:
    from priority_operator.sandbox.control_plane import Options, Sandbox

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Sandbox(Options(version, stop_seconds)) as started:
            yield started
    except SandboxError as error:
        _fail(error)


def _fail(error: BaseException) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    app()
