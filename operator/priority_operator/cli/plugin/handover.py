"""`kubectl priority adopt` and `release`: hand a class to the operator, and back."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, inert, note, paragraph

if TYPE_CHECKING:
    from priority_operator.analysis.inputs.manifests import Manifest
    from priority_operator.cli.plugin.source import Source

ClassName = Annotated[str, typer.Argument(metavar="CLASS", help="The PriorityClass.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Change nothing. With -o yaml, print the manifest.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Force = Annotated[bool, typer.Option("--force", help="Go ahead even if workloads would be harmed.")]

_NAMED = 50  # workloads listed for each problem: about a screen
_NAME_IN_FILE = 200  # characters of a class's name, since a file's may have only 255


def _command(adopting: bool, summary: str) -> Any:
    def command(
        name: ClassName,
        dry_run: DryRun = False,
        yes: Yes = False,
        force: Force = False,
        output: options.Output = Format.text,
        kubeconfig: options.Kubeconfig = "",
        context: options.Context = "",
    ) -> None:
        from priority_operator.cli.plugin.source import Source

        _hand_over(Source(kubeconfig, context), name, adopting, dry_run, yes, force, output)

    command.__doc__ = summary
    return command


adopt = _command(True, "Hand a class's preemption to the operator.")
release = _command(False, "Hand a class's preemption back to kube-scheduler, and undo any abandoned move.")


def _hand_over(
    source: Source, name: str, adopting: bool, dry_run: bool, yes: bool, force: bool, output: Format
) -> None:
    from priority_operator.analysis.adopt.handover import adopted, changes, portable, released
    from priority_operator.cli.plugin.leftovers import announce, await_the_operator, left_over, put_right
    from priority_operator.model.view import CLASSES
    from priority_operator.policy.gitops import for_git

    if name.startswith("system-"):
        raise Failure(f"{name} is a system class, and stays with kube-scheduler")
    event = _tell if output is Format.text else note
    event(f"In {source.destination}:")
    stored = source.call(lambda api: api.get(CLASSES.path(name=name)))
    old = portable(stored)
    new = adopted(old) if adopting else released(old)
    if new == old:
        event(f"{name} is already {'managed' if adopting else 'not managed'}.")
        if not adopting:
            source.load(optional=[source.cluster.pods, source.leases])
    else:
        for line in [*_checked(source, name, new, dry_run, force), *changes(old, new)]:
            event(line)
    left = [] if adopting else left_over(source)
    for line in announce(left):
        event(line)
    whole = True
    if not dry_run and (new != old or left):
        if not yes and not _confirmed():
            raise Failure("nothing was changed; confirm, or pass --yes")
        if new != old:
            _replace(source, stored, old, new, event)
            event(f"{name} is now {'managed' if adopting else 'not managed'}, for pods created from here on.")
        whole = not left or put_right(source, left, event)
    for line in () if adopting or dry_run else await_the_operator(source, name, left):
        event(line)
    if output is not Format.text:
        dump(for_git(new), output)
    if not whole:
        raise typer.Exit(options.ERROR)


def _replace(
    source: Source, stored: Manifest, old: Manifest, new: Manifest, event: Callable[[str], None]
) -> None:
    from priority_operator.client.classes import replace_class

    copy = _save(old)
    event(f"Saved a copy as {copy}.")
    try:
        source.call(lambda api: replace_class(api, stored, old, new))
    except Failure as failure:
        raise Failure(f"{failure} (the copy is {copy})") from None


def _tell(line: str) -> None:
    paragraph(line.lstrip(), " " * (len(line) - len(line.lstrip())), "  ")


def _confirmed() -> bool:
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _checked(source: Source, name: str, manifest: dict[str, Any], dry_run: bool, force: bool) -> list[str]:
    """Ends the command if the change would do harm. Returns what will change for the class."""
    from priority_operator.analysis.adopt.consequences import moves_in_words, problems, waits
    from priority_operator.planner.reasons import abridged, counted

    inventory, cluster = source.inventory, source.cluster
    stores: list[Any] = [
        cluster.pods,
        cluster.namespaces,
        cluster.pdbs,
        source.leases,
        *inventory.workloads.values(),
    ]
    stores += [cluster.priority_policies, cluster.eviction_policies, cluster.nodes, *cluster.device_stores]
    source.load(cluster.classes, *() if force else stores, optional=stores if force else ())
    old, new = cluster.classes[name], cluster.classes.read(msgspec.json.encode(manifest))
    # A class that is already Never loses nothing if the operator cannot preempt for it.
    lenient, refused = force or old.preemption_policy == new.preemption_policy, False
    for each in problems(inventory, old, new):
        refuses = not (lenient or (dry_run and each.temporary))
        refused |= refuses
        note(each.text, "refused" if refuses else "warning")
        lines = [*each.workloads[:_NAMED], *filter(None, [abridged(each.workloads[_NAMED:], 0).strip()])]
        for line in (*lines, f"fix: {each.fix}"):
            print(f"  {inert(line)}", file=sys.stderr)
    if refused:
        print("Nothing was changed. --force goes ahead anyway.", file=sys.stderr)
        raise typer.Exit(options.FINDINGS)
    if new.annotated:
        listed = [f"  {each}" for each in waits(cluster, old)]
        heading = [f"Unlike stock preemption, {name} will wait for:"] * bool(listed)
        return [*heading, *listed, moves_in_words(cluster, old)]
    waiting = tuple(
        sorted(pod.key for pod in cluster.pods.values() if pod.waiting and pod.template.class_name == name)
    )
    if waiting:
        served = "only the operator makes room for them, so keep it running, and do not pause it"
        who = "nobody will preempt for them" if new.preemption_policy == "Never" else served
        note(
            f"{counted(len(waiting), 'Pending pod')} will stay Never ({abridged(waiting, _NAMED)}): {who}",
            "warning",
        )
    return []


def _save(manifest: dict[str, Any]) -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "priority-operator"
    path = folder / f"{manifest['metadata']['name'][:_NAME_IN_FILE]}-{time.time_ns()}.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.yaml.encode(manifest))
    except OSError as error:
        raise Failure(f"cannot save a copy in {folder}: {error.strerror}; nothing was changed") from None
    return path
