"""The reporting that runs for as long as this replica leads."""

import asyncio

from priority_operator.controller.context import Context
from priority_operator.controller.reporting.annotations import report_malformed_annotations
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.reporting.retention import prune_records
from priority_operator.controller.reporting.scheduler_watch import SchedulerWatch
from priority_operator.controller.reporting.shadow_plans import ShadowPlans
from priority_operator.controller.reporting.short_stays import ShortStays


def start_reporting(context: Context, recorder: Recorder, term: asyncio.TaskGroup) -> None:
    shadows = ShadowPlans(context, recorder)
    term.create_task(shadows.run())
    term.create_task(SchedulerWatch(context, recorder, shadows).run())
    term.create_task(ShortStays(context.cluster, recorder.records).run())
    term.create_task(report_malformed_annotations(context.cluster, recorder.events))
    term.create_task(prune_records(context, recorder.records))
