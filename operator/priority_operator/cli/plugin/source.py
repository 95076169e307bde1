"""Where a command's view comes from: a cluster, or a snapshot of one."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from priority_operator.cli.plugin.options import Failure
from priority_operator.cli.plugin.snapshot import load_snapshot
from priority_operator.cli.plugin.terminal import progress
from priority_operator.model.store import Store
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import API_VERSION

if TYPE_CHECKING:
    from priority_operator.client.api import Api
    from priority_operator.client.credentials import Credentials

T = TypeVar("T")


class Source:
    def __init__(self, kubeconfig: str, context: str, snapshot: str = "") -> None:
        self._kubeconfig, self._context, self._snapshot = kubeconfig, context, snapshot
        self.cluster = Cluster()
        self.now = time.time()

    @cached_property
    def _credentials(self) -> "Credentials":
        from priority_operator.client.credentials import Credentials, CredentialsError

        logging.getLogger().addHandler(
            logging.NullHandler()
        )  # or the kubernetes client logs beside our one line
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

    def call(self, action: Callable[["Api"], Awaitable[T]]) -> T:
        from priority_operator.client.api import Api, ApiError

        async def run() -> T:
            async with Api(self._credentials) as api:
                return await action(api)

        try:
            return asyncio.run(run())
        except ApiError as error:
            raise Failure(str(error)) from None

    def load(self, *stores: Store[Any]) -> Cluster:
        """Fills these stores, or all of the view's."""
        chosen = list(stores or self.cluster.stores.values())
        gc.disable()  # it would only walk the growing view again and again
        with progress("Reading the cluster") as show:
            if self._snapshot:
                load_snapshot(self._snapshot, self.cluster, chosen)
            else:
                self.call(lambda api: _list_all(api, chosen, show))
        gc.freeze()
        gc.enable()
        return self.cluster


async def _list_all(api: "Api", stores: list[Store[Any]], show: Callable[[str], None]) -> None:
    from priority_operator.client.api import ApiError
    from priority_operator.client.reflector import Reflector

    async def fill(store: Store[Any]) -> None:
        try:
            await Reflector(api, store).list(lambda count: show(f"{count:,} {store.kind.plural}"))
        except ApiError as error:
            if (error.status, store.kind.api_version) != (
                404,
                API_VERSION,
            ):  # the operator need not be installed
                raise

    for result in await asyncio.gather(*map(fill, stores), return_exceptions=True):
        if result:
            raise result
