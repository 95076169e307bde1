"""Where a command's view comes from: a cluster, or a snapshot of one."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.analysis.inputs.leases import Lease, note_operator, operators_lease, snapshot_time
from priority_operator.analysis.inputs.manifests import FRAMEWORK_KINDS
from priority_operator.cli.plugin.options import Failure
from priority_operator.cli.plugin.snapshot import load_snapshot
from priority_operator.cli.plugin.terminal import note, progress
from priority_operator.model.names import shortened
from priority_operator.model.store import Json, Kind, Store
from priority_operator.model.view import EVENTS, LEASES, UNFINISHED_PODS, reader
from priority_operator.planner.reasons import abridged
from priority_operator.policy.admission import MUTATING, AdmissionObject
from priority_operator.policy.cluster import NAME
from priority_operator.selector_process.blocking import BlockingEvaluator

if TYPE_CHECKING:
    from priority_operator.client.api import Api
    from priority_operator.client.credentials import Credentials


_FIELD_SELECTORS = {"Pod": UNFINISHED_PODS, "Lease": f"metadata.name={NAME}"}
# Most clusters have none of these, so no command insists on the right to list them.
_RARE_KINDS = {"PodGroup", "DeviceTaintRule", *(kind.name for kind in FRAMEWORK_KINDS)}
# One of these that cannot be read is left out, or its namespace's user could fail everyone's commands.
_SKIPPABLE_KINDS = {
    EVENTS.name,
    LEASES.name,
    "ResourceQuota",
    "LimitRange",
    *(kind.name for kind in FRAMEWORK_KINDS),
}


class Forbidden(Failure):
    def __init__(self, stores: Sequence[Store[Any]], namespace: str) -> None:
        self.kinds = [store.kind.plural for store in stores]
        where = f"in namespace {namespace}" if namespace else "across the cluster"
        super().__init__(f"you cannot list {abridged(tuple(self.kinds), 30)} {where}; ask for that right")


class Source:
    def __init__(self, kubeconfig: str, context: str, snapshot: str = "") -> None:
        self._kubeconfig, self._context, self._snapshot = kubeconfig, context, snapshot
        self.inventory = Inventory()
        self.cluster = self.inventory.cluster
        self.cluster.devices.selections.evaluator = BlockingEvaluator()
        self.leases = Store(LEASES, reader(Lease))
        self._unseen: list[Store[Any]] = []
        self._partly_read: list[Store[Any]] = []
        self.now = time.time()

    @cached_property
    def _credentials(self) -> Credentials:
        from priority_operator.client.credentials import Credentials, CredentialsError

        # Or the kubernetes client logs beside our one line.
        logging.getLogger().addHandler(logging.NullHandler())
        try:
            return Credentials(self._kubeconfig, self._context or None)
        except CredentialsError as error:
            raise Failure(str(error)) from None

    @property
    def namespace(self) -> str:
        return "default" if self._snapshot else self._credentials.namespace

    @property
    def destination(self) -> str:
        return self._credentials.destination

    def call[T](self, action: Callable[[Api], Awaitable[T]]) -> T:
        from priority_operator.client.api import Api, ApiError

        async def run() -> T:
            async with Api(self._credentials) as api:
                return await action(api)

        try:
            return asyncio.run(run())
        except ApiError as error:
            raise Failure(str(error)) from None

    def load(
        self,
        *needed: Store[Any],
        optional: Sequence[Store[Any]] = (),
        helpful: Sequence[Store[Any]] = (),
        namespace: str = "",
    ) -> None:
        """Fills these stores. One that is optional stays empty, with a note, for want of a right.

        So does one that is `helpful`, but of that nothing is said if a snapshot lacks it.
        """
        stores = [*needed, *optional, *helpful]
        rare = [each for each in stores if each.kind.name in _RARE_KINDS]
        needed = tuple(each for each in needed if not _among(each, rare))
        optional = [each for each in optional if not _among(each, rare)]
        gc.disable()  # it would only walk the growing view again and again
        with progress("Reading the cluster") as show:
            if self._snapshot:
                load_snapshot(self._snapshot, self.inventory, needed, optional, [*rare, *helpful])
                refused = []
            else:
                refused = self.call(lambda api: self._list_all(api, stores, namespace, show))
        gc.freeze()
        gc.enable()
        if lacking := [store for store in refused if _among(store, needed)]:
            raise Forbidden(lacking, namespace)
        if refused:
            note(f"you cannot list {', '.join(each.kind.plural for each in refused)}, so they are left out")
        self._unseen += refused
        if _among(self.leases, stores) and self.shows([self.leases]):
            lease = operators_lease(
                self.leases.values(), "" if self._snapshot else self.call(_operators_home)
            )
            note_operator(
                self.inventory,
                lease,
                snapshot_time(self.leases.values(), lease) if self._snapshot else self.now,
            )

    def shows(self, stores: Sequence[Store[Any]]) -> bool:
        """Whether an object that these optional stores lack is really missing."""
        return any(stores) if self._snapshot else not any(_among(each, self._unseen) for each in stores)

    async def _list_all(
        self, api: Api, stores: list[Store[Any]], namespace: str, show: Callable[[str], None]
    ) -> list[Store[Any]]:
        """Returns the stores that the user may not list."""
        from priority_operator.client.api import ApiError

        async def fill(store: Store[Any]) -> None:
            for kind in store.kind.versions():
                try:
                    async for page in api.pages(kind.path(namespace), _FIELD_SELECTORS.get(kind.name, "")):
                        for item in page.items or ():
                            self._put(store, item)
                        show(f"{len(store):,} {kind.plural}")
                    return
                except ApiError as error:
                    # The API server checks rights first, so it also forbids what it does not serve.
                    absent = error.status == 404 or (
                        error.status == 403 and kind.optional and not await _serves(api, kind)
                    )
                    if not (absent and kind.optional):
                        raise
                except ValueError as error:
                    raise Failure(f"one of the cluster's {kind.plural} cannot be read: {error}") from None

        refused = []
        results = await asyncio.gather(*map(fill, stores), return_exceptions=True)
        for store, error in zip(stores, results, strict=True):
            status = error.status if isinstance(error, ApiError) else 0
            if status == 403:
                refused.append(store)
            elif error and status != 404:  # the operator need not be installed, nor every API be served
                raise error
            elif error and "." not in store.kind.api_version:
                raise Failure(f"{self._credentials.server} is no Kubernetes API server: {error}")
        return refused

    def _put(self, store: Store[Any], item: Json) -> None:
        try:
            self.inventory.put(store, item)
        except (ValueError, RecursionError) as error:
            if store.kind.name not in _SKIPPABLE_KINDS:
                raise ValueError(str(error)) from None
            if not _among(store, self._partly_read):
                self._partly_read.append(store)
                note(f"some {store.kind.plural} cannot be read, and are left out: {shortened(str(error))}")


async def _serves(api: Api, kind: Kind) -> bool:
    from priority_operator.client.api import ApiError

    try:
        resources = (await api.get(kind.path().rpartition("/")[0]))["resources"]
    except ApiError as error:
        return error.status != 404
    return any(each["name"] == kind.plural for each in resources)


async def _operators_home(api: Api) -> str:
    """The namespace of its webhooks, which no tenant can change. Empty without the right to see them."""
    from priority_operator.client.api import ApiError

    try:
        configuration = msgspec.convert(await api.get(MUTATING.path(name=NAME)), AdmissionObject)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return NAME if error.status == 404 else ""
    return next((each.client_config.service.namespace for each in configuration.webhooks), NAME)


def _among(store: Store[Any], stores: Sequence[Store[Any]]) -> bool:
    return any(store is each for each in stores)
