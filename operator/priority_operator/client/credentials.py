"""Credentials from a kubeconfig or from the pod, kept current as tokens and client certificates rotate."""

import asyncio
import importlib
import os
import ssl
import time
from pathlib import Path
from typing import Any

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

_RECHECK_AFTER = 10.0
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class CredentialsError(Exception):
    pass


class Credentials:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._lock = asyncio.Lock()
        self._checked_at = time.monotonic()
        self.namespace = "default"
        self._config = self._load()
        self.server: str = self._config.host.rstrip("/")
        self.server_name: str | None = self._config.tls_server_name
        self.proxy: str | None = self._config.proxy
        self.ssl = ssl.create_default_context(cafile=self._config.ssl_ca_cert)
        self.ssl.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack the key identifiers it wants
        if not self._config.verify_ssl:
            self.ssl.check_hostname, self.ssl.verify_mode = False, ssl.CERT_NONE
        self._authorization = self._refresh()

    def _load(self) -> Any:
        # Imported late, since offline commands need none of it. Its loaders carry no types.
        config = importlib.import_module("kubernetes.config")
        loaded = importlib.import_module("kubernetes.client").Configuration()
        path = self._kubeconfig or os.environ.get("KUBECONFIG")
        in_cluster = not path and "KUBERNETES_SERVICE_HOST" in os.environ
        try:
            if in_cluster:
                config.load_incluster_config(loaded)
                self.namespace = _NAMESPACE_FILE.read_text()
            else:
                merged = config.kube_config.KubeConfigMerger(
                    path or config.KUBE_CONFIG_DEFAULT_LOCATION
                ).config
                if merged is None:
                    raise FileNotFoundError("no such file")
                loader = config.kube_config.KubeConfigLoader(merged, self._context, config_base_path=None)
                loader.load_and_set(loaded)
                self.namespace = loader.current_context["context"].get("namespace", "default")
        except Exception as error:  # the loader passes on whatever YAML, files and plugins raise
            source = "the pod's credentials" if in_cluster else path or "the kubeconfig"
            raise CredentialsError(f"cannot load {source}: {error}") from error
        return loaded

    def _refresh(self, reload: bool = False) -> str | None:
        if reload:
            self._config = self._load()
        # This runs the client's refresh hook: an exec plugin near expiry, or a re-read of the token file.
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
            await self._renew(time.monotonic() - 1, reload=True)
            response = await send(self._signed(request))
        return response

    def _signed(self, request: ClientRequest) -> ClientRequest:
        request.server_hostname = self.server_name
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        return request

    async def _renew(self, unless_since: float, reload: bool = False) -> None:
        async with self._lock:
            if self._checked_at < unless_since:
                self._checked_at = time.monotonic()
                self._authorization = await asyncio.to_thread(self._refresh, reload)
