"""`kubectl priority audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from priority_operator.analysis.checks.findings import RULES, Finding, by_fix
from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, paragraph, say
from priority_operator.model.store import Store


def audit(
    html: Annotated[str, typer.Option(metavar="FILE", help="Also write a self-contained page.")] = "",
    pool_label: Annotated[str, typer.Option(metavar="KEY", help="The node label that names a pool.")] = "",
    rule: Annotated[list[str] | None, typer.Option(metavar="ID", help="Report on this rule only.")] = None,
    output: options.Output = Format.text,
    namespace: options.OnlyNamespace = "",
    all_namespaces: options.AllNamespaces = False,
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Find priority problems in a cluster, and show who holds its capacity and what still fits."""
    from priority_operator.analysis.audit import risks as analysis
    from priority_operator.analysis.audit.capacity import capacity
    from priority_operator.analysis.audit.free_room import free_room
    from priority_operator.analysis.checks.unfinished_moves import unfinished_moves
    from priority_operator.cli.plugin.bars import draw
    from priority_operator.cli.plugin.room_report import print_room, time_limit
    from priority_operator.cli.plugin.source import Source
    from priority_operator.policy.admission import Admission

    if unknown := [each for each in rule or () if each not in RULES]:
        raise Failure(f"there is no rule {unknown[0]}; the rules are: {', '.join(RULES)}")
    source, only = Source(kubeconfig, context, snapshot), "" if all_namespaces else namespace
    inventory, cluster, admission = source.inventory, source.cluster, Admission()
    needed: list[Store[Any]] = [
        cluster.pods,
        cluster.nodes,
        cluster.classes,
        cluster.namespaces,
        cluster.pdbs,
        cluster.pod_groups,
        *cluster.device_stores,
    ]
    needed += [
        cluster.priority_policies,
        cluster.eviction_policies,
        inventory.quotas,
        *inventory.workloads.values(),
    ]
    needed = list(inventory.stores.values()) if html else needed
    # Volumes and records bear only on moves.
    rest = [each for each in cluster.stores.values() if not any(each is store for store in needed)]
    source.load(*needed, optional=[source.leases, *admission.stores], helpful=rest)
    sees_plans = snapshot or inventory.operator_runs is False or source.shows([cluster.preemptions])
    unfinished = unfinished_moves(inventory, source.now) if sees_plans else []
    findings = [
        each
        for each in analysis.audit(
            inventory, admission if source.shows(admission.stores) else None, unfinished
        )
        if (not only or each.namespace in ("", only)) and (not rule or each.rule in rule)
    ]
    shares = capacity(cluster, pool_label)
    only_findings = rule and output is Format.text and not html
    rooms = [] if only_findings else free_room(cluster, source.now, pool_label, time_limit())
    if html:
        from priority_operator.cli.plugin.page import page

        text = page(inventory, shares, rooms, findings, only, source.now)
        try:
            Path(html).write_text(text, "utf-8")
        except OSError as error:
            raise Failure(f"cannot write {html}: {error.strerror}") from None
    if output is Format.text:
        _print(findings)
        if not rule:
            say("")
            draw(shares)
            print_room(rooms)
    else:
        dump({"findings": findings, "capacity": shares, "room": rooms}, output)
    raise typer.Exit(options.FINDINGS if findings else options.CLEAN)


def _print(findings: list[Finding]) -> None:
    from priority_operator.planner.reasons import counted

    say(f"{counted(len(findings), 'finding')}." if findings else "No findings.")
    for (rule, fix), group in by_fix(findings).items():
        say("", f"[{rule}]")
        for each in group:
            paragraph(f"{each.place}: {each.message}", "  ", "  ")
        paragraph(f"fix: {fix}", "  ", "     ")
