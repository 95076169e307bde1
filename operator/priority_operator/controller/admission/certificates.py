"""The webhooks' self-signed serving certificate, shared by the replicas through a Secret.

A successor is trusted first and served later, so that renewal fails no request.
"""

import asyncio
import base64
import logging
import ssl
import time
from datetime import UTC, datetime, timedelta
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from priority_operator.client.api import Api, ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.controller.admission.kinds import MUTATING, VALIDATING
from priority_operator.model.store import Kind
from priority_operator.policy.cluster import NAME

log = logging.getLogger(__name__)

SECRETS = Kind("v1", "Secret", "secrets")
SECRET_NAME = f"{NAME}-tls"
LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(minutes=5)
_RENEW_WITH_LEFT = LIFETIME / 3
_CHECK_EVERY = 10.0


def issue(host: str, lifetime: timedelta = LIFETIME) -> bytes:
    """A certificate and its key, as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return certificate.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())


class Certificates:
    def __init__(self, api: Api, namespace: str) -> None:
        self.ssl = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.ready = asyncio.Event()
        self._api, self._path, self._host = (
            api,
            SECRETS.path(namespace, SECRET_NAME),
            f"{NAME}.{namespace}.svc",
        )
        self._served = b""
        self._trusted_since: dict[bytes, float] = {}

    async def run(self) -> None:
        error_log = ErrorLog("Cannot keep the serving certificate current")
        while True:
            try:
                await self._reconcile()
                error_log.clear()
            except ApiError as error:
                if error.status != 409:  # the other replica was first
                    error_log.report(error)
            await asyncio.sleep(_CHECK_EVERY if self.ready.is_set() else 0.5)

    async def _reconcile(self) -> None:
        secret = await self._api.get(self._path)
        stored = [
            base64.b64decode(secret.get("data", {}).get(key, "")) for key in ("previous.pem", "current.pem")
        ]
        usable = [pem for pem in stored if self._time_left(pem) > timedelta(0)]
        if not usable or self._time_left(usable[-1]) < _RENEW_WITH_LEFT:
            usable = [*usable[-1:], issue(self._host)]
            data = {"previous.pem": usable[0] if usable[1:] else b"", "current.pem": usable[-1]}
            await self._api.send("PUT", self._path, secret | {"data": data})
            log.info("Issued a serving certificate")
        await self._publish(usable)
        now = time.monotonic()
        self._trusted_since = {pem: self._trusted_since.get(pem, now) for pem in usable}
        self._serve(usable[-1] if now - self._trusted_since[usable[-1]] >= _CHECK_EVERY else usable[0])

    def _time_left(self, pem: bytes) -> timedelta:
        """Nothing, if it is damaged or for another name."""
        try:
            certificate = x509.load_pem_x509_certificate(pem)
            serialization.load_pem_private_key(pem, None)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ValueError, TypeError, x509.ExtensionNotFound):
            return timedelta(0)
        left = certificate.not_valid_after_utc - datetime.now(UTC)
        return left if x509.DNSName(self._host) in names else timedelta(0)

    async def _publish(self, pems: list[bytes]) -> None:
        public = (
            x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.PEM) for pem in pems
        )
        bundle = base64.b64encode(b"".join(public)).decode()
        for path in (VALIDATING.path(name=NAME), MUTATING.path(name=NAME)):
            if (await self._api.get(path))["webhooks"][0]["clientConfig"].get("caBundle") != bundle:
                await self._api.patch(
                    path, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]
                )

    def _serve(self, pem: bytes) -> None:
        if pem != self._served:
            with NamedTemporaryFile() as file:
                file.write(pem)
                file.flush()
                self.ssl.load_cert_chain(file.name)
            self._served = pem
            self.ready.set()
