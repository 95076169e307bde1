"""`kubectl priority adopt` and `release`: hand a class to the operator, and back."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, note, say

if TYPE_CHECKING:
    from priority_operator.cli.plugin.source import Source

ClassName = Annotated[str, typer.Argument(metavar="CLASS", help="The PriorityClass.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Change nothing. With -o yaml, print the manifest.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def _command(adopting: bool, summary: str) -> Any:
    def command(
        name: ClassName,
        dry_run: DryRun = False,
        yes: Yes = False,
        output: options.Output = Format.text,
        kubeconfig: options.Kubeconfig = "",
        context: options.Context = "",
    ) -> None:
        from priority_operator.cli.plugin.source import Source

        _hand_over(Source(kubeconfig, context), name, adopting, dry_run, yes, output)

    command.__doc__ = summary
    return command


adopt = _command(True, "Hand a class's preemption to the operator.")
release = _command(False, "Hand a class's preemption back to kube-scheduler.")


def _hand_over(source: "Source", name: str, adopting: bool, dry_run: bool, yes: bool, output: Format) -> None:
    from priority_operator.analysis.handover import adopted, changes, portable, released
    from priority_operator.client.classes import replace_class
    from priority_operator.model.view import CLASSES

    if name.startswith("system-"):
        raise Failure(f"{name} is a system class, and stays with kube-scheduler")
    event = say if output is Format.text else note
    event(f"In {source.destination}:")
    stored = source.call(lambda api: api.get(CLASSES.path(name=name)))
    old = portable(stored)
    new = adopted(old) if adopting else released(old)
    if new == old:
        event(f"{name} is already {'managed' if adopting else 'not managed'}.")
    else:
        for line in changes(old, new):
            event(line)
        _warn(source, name, adopting)
        if not dry_run:
            if not yes and not _confirmed():
                raise Failure("nothing was changed; confirm, or pass --yes")
            copy = _save(old)
            event(f"Saved a copy as {copy}.")
            try:
                source.call(lambda api: replace_class(api, stored, old, new))
            except Failure as failure:
                raise Failure(f"{failure} (the copy is {copy})") from None
            event(f"{name} is now {'managed' if adopting else 'not managed'}, for pods created from here on.")
    if output is not Format.text:
        dump(new, output)


def _confirmed() -> bool:
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _warn(source: "Source", name: str, adopting: bool) -> None:
    from priority_operator.analysis.handover import observers_of
    from priority_operator.client.lease import is_anyone_leading
    from priority_operator.planner.reasons import counted
    from priority_operator.policy.cluster import NAME

    cluster = source.cluster
    source.load(cluster.pods, cluster.namespaces, cluster.eviction_policies)
    if not adopting:
        if count := sum(len(pods) for each, pods in cluster.pending.items() if each.class_name == name):
            note(
                f"nobody will preempt for the {counted(count, 'Pending pod')} of this class until recreated",
                "warning",
            )
        return
    if not source.call(lambda api: is_anyone_leading(api, NAME)):
        note("no operator is running, so nobody would preempt for this class", "warning")
    for policy in observers_of(cluster, name):
        note(
            f"EvictionPolicy {policy} only observes pods of this class, so nobody would preempt for them",
            "warning",
        )


def _save(manifest: dict[str, Any]) -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "priority-operator"
    path = folder / f"{manifest['metadata']['name'][:200]}-{time.time_ns()}.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.yaml.encode(manifest))
    except OSError as error:
        raise Failure(f"cannot save a copy in {folder}: {error.strerror}; nothing was changed") from None
    return path
