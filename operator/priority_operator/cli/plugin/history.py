"""`kubectl priority history`."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, say, table


class Grouping(StrEnum):
    none = "none"
    namespace = "namespace"
    workload = "workload"
    day = "day"


def history(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="Such as 90m, 24h, 7d or 2027-01-31T09:00Z.")
    ] = "",
    workload: Annotated[str, typer.Option(metavar="NAME", help="Such as web or Deployment/web.")] = "",
    by: Annotated[
        Grouping, typer.Option(help="Group the totals by the victims' namespace, workload or day.")
    ] = Grouping.none,
    output: options.Output = Format.text,
    namespace: options.OnlyNamespace = "",
    all_namespaces: options.AllNamespaces = False,
    snapshot: options.Snapshot = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
) -> None:
    """List preemptions, the scheduler's beside the operator's, with what they cost."""
    from priority_operator.analysis.history import actor, select, totals
    from priority_operator.cli.plugin.source import Source
    from priority_operator.planner.reasons import timestamp

    source = Source(kubeconfig, context, snapshot)
    start = _moment(since, source.now) if since else 0
    stored = source.load(source.cluster.preemptions).preemptions
    records = select(stored.values(), "" if all_namespaces else namespace, workload, start)
    sums = totals(records, by)
    if output is not Format.text:
        dump({"preemptions": records, "totals": sums}, output)
    elif not records:
        say("No preemptions are on record.")
    else:
        table(
            ("TIME", "BY", "PREEMPTOR", "NODE", "VICTIMS", "NODE-HOURS", "OUTCOME"),
            (
                (
                    *(
                        timestamp(each.time),
                        actor(each),
                        each.spec.preemptor.key,
                        each.spec.node,
                        len(each.casualties),
                    ),
                    *(f"{sum(victim.lost_work for victim in each.casualties):.2f}", each.status.outcome),
                )
                for each in records
            ),
        )
        say("")
        header = (by.upper(), "BY", "PREEMPTIONS", "VICTIMS", "NODE-HOURS", "PDBS BROKEN")
        rows = [
            (each.group, each.by, each.preemptions, each.victims, f"{each.lost_work:.2f}", each.pdbs_broken)
            for each in sums
        ]
        first = int(by is Grouping.none)
        table(header[first:], (row[first:] for row in rows))


def _moment(text: str, now: float) -> float:
    from priority_operator.policy.fields import seconds

    if ago := re.fullmatch(r"(?:([0-9]{1,5})d)?((?:[0-9]{1,6}(?:\.[0-9]+)?[hms])*)", text):
        return now - int(ago[1] or 0) * 86_400 - seconds(ago[2])
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise Failure(
            f"--since {text} is neither a duration such as 24h nor a time such as 2027-01-31T09:00Z"
        ) from None
