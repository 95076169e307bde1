"""`kubectl priority history`."""

import math
import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump


class Grouping(StrEnum):
    none = "none"
    namespace = "namespace"
    workload = "workload"
    preemptor = "preemptor"
    day = "day"


def history(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="Such as 90m, 24h, 7d or 2027-01-31T09:00Z.")
    ] = "",
    until: Annotated[str, typer.Option(metavar="WHEN", help="The end of the period, written likewise.")] = "",
    workload: Annotated[str, typer.Option(metavar="NAME", help="Such as web or Deployment/web.")] = "",
    by: Annotated[
        Grouping,
        typer.Option(help="Group the totals by the victims' namespace or workload, by preemptor or by day."),
    ] = Grouping.none,
    output: options.Output = Format.text,
    namespace: options.OnlyNamespace = "",
    all_namespaces: options.AllNamespaces = False,
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """Say who lost what to preemption, and for whom."""
    from priority_operator.analysis.history.adoption import comparisons
    from priority_operator.analysis.history.totals import Query, failed_jobs, short_lived, totals
    from priority_operator.cli.plugin.history_report import print_history
    from priority_operator.cli.plugin.source import Forbidden, Source
    from priority_operator.cli.plugin.tenant import history_from_events

    source = Source(kubeconfig, context, snapshot)
    start = _moment("--since", since, source.now) if since else 0
    end = _moment("--until", until, source.now) if until else math.inf
    if end < start:
        raise Failure(f"--until {until} is earlier than --since {since}")
    query = Query("" if all_namespaces else namespace, workload, start, end)
    try:
        source.load(source.cluster.preemptions)
    except Forbidden as forbidden:
        if all_namespaces or by is not Grouping.none:
            raise
        history_from_events(
            source, query._replace(namespace=namespace or source.namespace), forbidden.kinds, output
        )
        return
    records = query.select(source.cluster.preemptions.values())
    if output is Format.text:
        print_history(query, records, by)
    else:
        losses = query.losses(records)
        brief = sorted({each.record.name for each in short_lived(losses)})
        adoption = comparisons(query.made_for(records))
        data = {"adoption": adoption, "preemptions": records, "totals": totals(losses, by)}
        dump(data | {"failedJobs": failed_jobs(losses), "shortLived": brief}, output)


def _moment(flag: str, text: str, now: float) -> float:
    from priority_operator.policy.fields import seconds

    if ago := re.fullmatch(r"(?:([0-9]{1,5})d)?((?:[0-9]{1,6}(?:\.[0-9]+)?[hms])*)", text):
        return now - int(ago[1] or 0) * 86_400 - seconds(ago[2])
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise Failure(
            f"{flag} {text} is neither a duration such as 24h nor a time such as 2027-01-31T09:00Z"
        ) from None
