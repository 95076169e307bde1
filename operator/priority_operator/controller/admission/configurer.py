"""`configure-admission`: the only process that may change admission objects.

That right is worth cluster admin, so it reads no pods and listens on no port. Each job has a loop of its
own, and one that fails holds up no other.
"""

import asyncio
import logging
import secrets
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from priority_operator.client.api import Api, ApiError
from priority_operator.client.credentials import Credentials
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.reflector import Reflector
from priority_operator.controller.admission import certificates
from priority_operator.controller.admission.certificates import CURRENT, PREVIOUS
from priority_operator.controller.waking import observing, woken
from priority_operator.model.store import Store
from priority_operator.policy import cel
from priority_operator.policy.admission import (
    CLASS_WEBHOOK,
    ENFORCE,
    POD_WEBHOOK,
    WARN,
    WARN_WORKLOADS,
    Admission,
)
from priority_operator.policy.cluster import NAME, Cluster

log = logging.getLogger(__name__)

_SECRET_PATH = "/global-default/"
_RENEW_WITH_LEFT = certificates.LIFETIME / 3  # as cert-manager does
_TRUST_SPREADS_IN = 5.0  # seconds for a new CA bundle to reach every API server
_RECHECK_EVERY = 10.0  # seconds, for the Secret, which is not watched
_RETRY_AFTER = 1.0  # seconds after a failed write
_PAUSE = 0.1  # seconds between passes, so that a burst of changes makes one write


async def configure(credentials: Credentials, namespace: str) -> None:
    stop = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    async with Api(credentials) as api, asyncio.TaskGroup() as tasks:
        running = tasks.create_task(Configurer(api, namespace).run())
        log.info("Started")
        await stop.wait()
        running.cancel()
    log.info("Stopped")


class Configurer:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._cluster, self._admission = api, Cluster(namespace), Admission()
        self._reflectors: dict[str, Reflector] = {}
        self._unstored = b""  # kept, or each failed write of the Secret would change the CA bundles

    async def run(self) -> None:
        cluster, admission = self._cluster, self._admission
        webhooks = (admission.validating, admission.mutating)
        for_rules = (cluster.priority_policies, cluster.classes, admission.policies)
        for_conditions = (cluster.priority_policies, cluster.namespaces, admission.mutating)
        self._reflectors = {
            store.kind.name: Reflector(self._api, store) for store in (*webhooks, *for_rules, *for_conditions)
        }
        await asyncio.gather(
            *(reflector.run() for reflector in self._reflectors.values()),
            self._keep("the webhooks' credentials", self._set_credentials, *webhooks),
            self._keep("the pod webhook's conditions", self._set_conditions, *for_conditions),
            *(
                self._keep(f"the rules of {part}", partial(self._set_rules, part), *for_rules)
                for part in (ENFORCE, WARN, WARN_WORKLOADS)
            ),
        )

    async def _keep(self, what: str, job: Callable[[], Awaitable[None]], *stores: Store[Any]) -> None:
        changed, error_log = asyncio.Event(), ErrorLog(f"Cannot write {what}")
        with observing(lambda old, new: changed.set(), *stores):
            while True:
                # A list that is half read would drop the rules of the policies still to come.
                while not all(self._reflectors[store.kind.name].live for store in stores):
                    await asyncio.sleep(_PAUSE)
                wait = _RECHECK_EVERY
                try:
                    await job()
                    error_log.clear()
                except ApiError as error:
                    wait = _RETRY_AFTER
                    if error.status != 409:
                        error_log.report(error)
                await asyncio.sleep(_PAUSE)
                await woken(changed, wait)

    async def _set_rules(self, part: str) -> None:
        store = self._admission.policies
        wanted = tuple(cel.compile_policies(self._cluster, self._admission).rules[part].values())
        if part in store and wanted != self._admission.validations(part):
            await self._patch(store, part, {"/spec/validations": wanted or None})

    async def _set_conditions(self) -> None:
        if webhook := self._admission.webhook(POD_WEBHOOK):
            wanted = cel.webhook_conditions(self._cluster, webhook)
            if set(wanted) != set(webhook.match_conditions):
                await self._patch_webhook(POD_WEBHOOK, {"matchConditions": wanted})

    async def _set_credentials(self) -> None:
        """A certificate is trusted first and stored later, so that no replica serves it too early."""
        stored = [store[NAME] for store in self._admission.webhook_stores.values() if NAME in store]
        if not stored or any(each.metadata.annotations.inject_ca_from for each in stored):
            await self._set_client_configs(bundle="")  # cert-manager's to write
            return
        home = self._cluster.home
        path, host = (
            certificates.SECRETS.path(home, certificates.SECRET_NAME),
            certificates.service_host(home),
        )
        secret = await self._api.get(path)
        data = certificates.contents(secret)
        usable = [
            data[key] for key in (PREVIOUS, CURRENT) if certificates.time_left(data.get(key, b""), host)
        ]
        if not usable or certificates.time_left(usable[-1], host) < _RENEW_WITH_LEFT:
            self._unstored = self._unstored or certificates.issue(host)
            usable = [*usable[-1:], self._unstored]
        await self._set_client_configs(certificates.ca_bundle(usable))
        if usable[-1] != data.get(CURRENT) or "tls.crt" in data:
            if usable[1:]:
                await asyncio.sleep(_TRUST_SPREADS_IN)
            data = dict(zip((CURRENT, PREVIOUS), reversed(usable), strict=False))
            await self._api.send("PUT", path, secret | {"data": data})
            log.info("Issued a serving certificate")
        self._unstored = b""

    async def _set_client_configs(self, bundle: str) -> None:
        for name in self._admission.webhook_stores:
            if webhook := self._admission.webhook(name):
                config, fields = webhook.client_config, {}
                if bundle and config.ca_bundle != bundle:
                    fields["clientConfig/caBundle"] = bundle
                if name == CLASS_WEBHOOK and not config.service.path.startswith(_SECRET_PATH):
                    fields["clientConfig/service/path"] = _SECRET_PATH + secrets.token_hex(16)
                if fields:
                    await self._patch_webhook(name, fields)

    async def _patch_webhook(self, name: str, fields: dict[str, Any]) -> None:
        store = self._admission.webhook_stores[name]
        index = [each.name for each in store[NAME].webhooks].index(name)
        await self._patch(store, NAME, {f"/webhooks/{index}/{path}": value for path, value in fields.items()})

    async def _patch(self, store: Store[Any], name: str, fields: dict[str, Any]) -> None:
        """Only onto the version that the decision was made from."""
        fields = {"/metadata/resourceVersion": store[name].metadata.resource_version, **fields}
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        await self._api.patch(store.kind.path(name=name), patch)
