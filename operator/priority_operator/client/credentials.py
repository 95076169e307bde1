"""Credentials from a kubeconfig or from the pod, kept current as tokens and client certificates rotate."""

import asyncio
import importlib
import math
import os
import ssl
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

from priority_operator.client.exec_plugin import run_plugin
from priority_operator.client.kubeconfig import Choice, choose, kubeconfig_files, save_oidc_tokens
from priority_operator.client.proxies import proxy_from_environment

_RECHECK_AFTER = 10.0  # seconds between looks at whether the token or the certificate has changed
_RELOAD_AFTER = 1.0  # seconds; requests that are refused together share one reload
_STATIC_CREDENTIALS = {"token", "username", "client-certificate", "client-certificate-data"}
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class CredentialsError(Exception):
    pass


class _Tls(ssl.SSLContext):
    """Applies `tls-server-name` on every route; the SOCKS connector would drop a request's own."""

    server_name: str | None = None

    def wrap_bio(self, *buffers: Any, server_hostname: Any = None, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = self.server_name or server_hostname
        return super().wrap_bio(*buffers, **options)


class Credentials:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._files, self.context = kubeconfig_files(kubeconfig or ""), context or ""
        self._lock = asyncio.Lock()
        self._checked_at = time.monotonic()
        self.server = ""
        try:
            self._load()
            self.ssl = _Tls(ssl.PROTOCOL_TLS_CLIENT)
            self.ssl.server_name = self._config.tls_server_name
            if authority := self._config.ssl_ca_cert:
                self.ssl.load_verify_locations(authority)
            else:
                self.ssl.load_default_certs()
            self._authorization = self._use_loaded()
        except OSError as error:
            raise CredentialsError(f"cannot load the certificates for {self.server}: {error}") from error
        if not self._config.verify_ssl:
            self.ssl.check_hostname, self.ssl.verify_mode = False, ssl.CERT_NONE

    @property
    def destination(self) -> str:
        return f"{f'context {self.context}' if self.context else 'the cluster of this pod'} ({self.server})"

    def _load(self) -> None:
        """Loading again renews the identity, and never leads to another cluster."""
        # Imported late, since offline commands need none of it. Its loaders carry no types.
        config = importlib.import_module("kubernetes.config")
        loaded = importlib.import_module("kubernetes.client").Configuration()
        source, expires_at = os.pathsep.join(map(str, self._files)) or "the kubeconfig", math.inf
        try:
            if choice := choose(self._files, self.context):
                choice, expires_at = _with_current_secrets(choice)
                save = partial(save_oidc_tokens, self._files, choice)
                config.kube_config.KubeConfigLoader(_alone(choice), config_persister=save).load_and_set(
                    loaded
                )
            elif _in_a_pod():
                source, choice = "the pod's credentials", Choice("", "", {}, {})
                config.load_incluster_config(loaded)
            else:
                raise ValueError("it has no current-context" if self._files else "no such file")
            server = loaded.host.rstrip("/")
            if self.server not in ("", server):
                raise ValueError(f"it now leads to {server}, not to {self.server}")
            self.proxy: str | None = choice.cluster.get("proxy-url") or proxy_from_environment(server)
        except Exception as error:  # the loader passes on whatever YAML, files and plugins raise
            raise CredentialsError(f"cannot load {source}: {error}") from error
        self._config: Any = loaded
        self._expires_at = expires_at
        self.server, self.context = server, choice.context
        self.namespace = choice.namespace or _pods_namespace() or "default"
        self._impersonation = _impersonation_headers(choice.user)

    def _refresh(self, reload: bool = False) -> str | None:
        if reload or self._expires_at < time.time() + _RECHECK_AFTER:
            self._load()
        return self._use_loaded()

    def _use_loaded(self) -> str | None:
        # In a pod, this runs the client's hook that reads the token file again.
        authorization: str | None = self._config.get_api_key_with_prefix("BearerToken")
        if self._config.cert_file:
            self.ssl.load_cert_chain(self._config.cert_file, self._config.key_file)
        return authorization

    async def authorize(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        """An aiohttp middleware. A refused request has had no effect, so it is safe to send again."""
        await self._renew(time.monotonic() - _RECHECK_AFTER)
        response = await send(self._signed(request))
        if response.status == 401:
            response.release()
            await self._renew(time.monotonic() - _RELOAD_AFTER, reload=True)
            response = await send(self._signed(request))
        return response

    def _signed(self, request: ClientRequest) -> ClientRequest:
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        if "Impersonate-User" not in request.headers:
            request.headers.extend(self._impersonation)
        return request

    async def _renew(self, unless_since: float, reload: bool = False) -> None:
        async with self._lock:
            if self._checked_at < unless_since:
                self._checked_at = time.monotonic()
                self._authorization = await asyncio.to_thread(self._refresh, reload)


def _with_current_secrets(choice: Choice) -> tuple[Choice, float]:
    """With what its token file holds or its plugin gives, and when that expires."""
    user, expires_at = dict(choice.user), math.inf
    if file := user.pop("tokenFile", None):
        user["token"] = Path(file).read_text().strip()
    if (plugin := user.pop("exec", None)) and _STATIC_CREDENTIALS.isdisjoint(user):
        credentials, expires_at = run_plugin(plugin, choice.cluster)
        user |= credentials
    return choice._replace(user=user), expires_at


def _in_a_pod() -> bool:
    address = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return all(address) and (_ACCOUNT / "token").is_file()


def _pods_namespace() -> str:
    if not _in_a_pod():
        return ""
    file = _ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.exists() else "")


def _alone(choice: Choice) -> dict[str, Any]:
    """A kubeconfig that leaves the Python client nothing to choose."""
    entries = {"context": {"cluster": "only", "user": "only"}, "cluster": choice.cluster, "user": choice.user}
    return {"current-context": "only"} | {
        f"{kind}s": [{"name": "only", kind: entry}] for kind, entry in entries.items()
    }


def _impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [(name, user[key]) for key, name in (("as", "User"), ("as-uid", "Uid")) if key in user]
    headers += [("Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return [(f"Impersonate-{name}", value) for name, value in headers]
