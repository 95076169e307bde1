"""`kubectl priority audit`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, say


def audit(
    html: Annotated[str, typer.Option(metavar="FILE", help="Also write a self-contained page.")] = "",
    pool_label: Annotated[str, typer.Option(metavar="KEY", help="The node label that names a pool.")] = "",
    output: options.Output = Format.text,
    namespace: options.OnlyNamespace = "",
    all_namespaces: options.AllNamespaces = False,
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Find priority problems in a cluster, and show who holds its capacity."""
    from priority_operator.analysis import audit as analysis
    from priority_operator.analysis.capacity import ALL_NODES, capacity
    from priority_operator.analysis.history import select
    from priority_operator.analysis.manifests import WORKLOAD_KINDS
    from priority_operator.cli.plugin.pictures import draw, page
    from priority_operator.cli.plugin.source import Source
    from priority_operator.model.store import Store

    source, only = Source(kubeconfig, context, snapshot), "" if all_namespaces else namespace
    cluster = source.cluster
    workloads = [Store(kind, partial(analysis.read_workload, kind)) for kind in WORKLOAD_KINDS]
    ours: list[Store[Any]] = [cluster.priority_policies, cluster.eviction_policies]
    ours += [cluster.preemptions] if html else []
    source.load(
        cluster.pods, cluster.nodes, cluster.classes, cluster.namespaces, cluster.pdbs, *ours, *workloads
    )
    findings = analysis.audit(cluster, (each for store in workloads for each in store.values()))
    findings = [each for each in findings if not only or each.namespace in ("", only)]
    shares = capacity(cluster, pool_label)
    if html:
        try:
            records = select(cluster.preemptions.values(), only, "", 0)
            Path(html).write_text(page(shares, findings, records, source.now), "utf-8")
        except OSError as error:
            raise Failure(f"cannot write {html}: {error.strerror}") from None
    if output is Format.text:
        draw([each for each in shares if each.pool == ALL_NODES])
        for each in findings:
            place = f"{each.namespace}/{each.object}".lstrip("/")
            say(f"{place}: {each.message} [{each.rule}]", f"  fix: {each.fix}")
        if not findings:
            say("No findings.")
    else:
        dump({"findings": findings, "capacity": shares}, output)
    raise typer.Exit(options.FINDINGS if findings else options.CLEAN)
