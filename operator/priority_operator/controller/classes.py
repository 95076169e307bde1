"""Acts on the classes as they stand: flags invalid ones, and demotes all defaults but one."""

import asyncio
import logging
import time

from priority_operator.client.api import ApiError
from priority_operator.client.events import REMIND_AFTER, Subject
from priority_operator.controller.context import Context
from priority_operator.controller.waking import observing, woken
from priority_operator.model.objects import PriorityClass
from priority_operator.model.view import CLASSES
from priority_operator.policy.classes import class_errors, defaults

log = logging.getLogger(__name__)

_RETRY_AFTER = 10  # seconds after a failed demotion; Kubernetes meanwhile uses the same default that we keep
_PAUSE = 0.1  # seconds between passes, so that a burst of changes makes one


async def keep_classes(context: Context) -> None:
    cluster, changed = context.cluster, asyncio.Event()
    with observing(lambda old, new: changed.set(), context.notices.rules):
        while True:
            await context.cache.fresh.wait()
            for each in cluster.classes.values():
                if found := class_errors(each.name, each.value):
                    message = f"{'; '.join(found.values())}. Nothing is evicted for pods of this class."
                    news = time.time() // REMIND_AFTER
                    context.write_queue.event(
                        _subject(each), "InvalidPriorityClass", message, news=news, warning=True
                    )
            try:
                if len(defaults(cluster.classes.values())) > 1:
                    await _demote_extra_defaults(context)
            except ApiError as error:
                log.warning("Cannot demote a second global default", extra={"cause": str(error)})
                await asyncio.sleep(_RETRY_AFTER)
                changed.set()
            await woken(changed, REMIND_AFTER)
            await asyncio.sleep(_PAUSE)


async def _demote_extra_defaults(context: Context) -> None:
    """Decides on a fresh list: the view may be in the middle of a move from one default to another."""
    stored = await context.api.items(CLASSES.path())
    kept, *extras = defaults(map(context.cluster.classes.read, stored)) or [PriorityClass()]
    for extra in extras:
        await context.api.patch(
            CLASSES.path(name=extra.name), {"metadata": {"uid": extra.metadata.uid}, "globalDefault": False}
        )
        message = f"No longer the global default: {kept.name} is one too, and Kubernetes uses the lowest."
        context.write_queue.event(
            _subject(extra), "GlobalDefaultDemoted", message, news=time.time(), warning=True
        )
        log.warning("Demoted a second global default", extra={"class": extra.name, "kept": kept.name})


def _subject(priority_class: PriorityClass) -> Subject:
    return Subject(CLASSES, "", priority_class.name, priority_class.metadata.uid)
