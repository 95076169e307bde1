"""The webhooks' serving certificate. `configure-admission` or cert-manager keeps it in a Secret."""

import asyncio
import base64
import ssl
from datetime import UTC, datetime, timedelta
from tempfile import NamedTemporaryFile
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from priority_operator.client.api import Api, ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.controller.threads import run_on
from priority_operator.model.store import Kind
from priority_operator.policy.cluster import NAME

SECRETS = Kind("v1", "Secret", "secrets")
SECRET_NAME = f"{NAME}-tls"
CURRENT, PREVIOUS = "current.pem", "previous.pem"
LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(minutes=5)  # a certificate is backdated, for an API server whose clock is behind
_CHECK_EVERY = 10.0  # seconds; the Secret is polled, and a renewal leaves months to notice it
_CHECK_UNTIL_LOADED_EVERY = 0.5  # seconds; a new replica is not ready without a certificate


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


def service_host(namespace: str) -> str:
    return f"{NAME}.{namespace}.svc"


def time_left(pem: bytes, host: str) -> timedelta:
    """Nothing, if it is damaged or for another name."""
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        key = serialization.load_pem_private_key(pem, None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except ValueError, TypeError, x509.ExtensionNotFound:
        return timedelta(0)
    if x509.DNSName(host) not in names or key.public_key() != certificate.public_key():
        return timedelta(0)
    return max(timedelta(0), certificate.not_valid_after_utc - datetime.now(UTC))


def ca_bundle(pems: list[bytes]) -> str:
    public = (x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.PEM) for pem in pems)
    return base64.b64encode(b"".join(public)).decode()


def contents(secret: dict[str, Any]) -> dict[str, bytes]:
    return {key: base64.b64decode(value or "") for key, value in secret.get("data", {}).items()}


class ServingCertificate:
    """Follows the Secret, which it may only read."""

    def __init__(self, api: Api, namespace: str, served_on: asyncio.AbstractEventLoop) -> None:
        self.ssl = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.ready = asyncio.Event()
        self._api, self._path, self._host = api, SECRETS.path(namespace, SECRET_NAME), service_host(namespace)
        self._served, self._served_on = b"", served_on

    async def run(self) -> None:
        error_log = ErrorLog("Cannot load the serving certificate")
        while True:
            try:
                await self._load(contents(await self._api.get(self._path)))
                error_log.clear()
            except (ApiError, LookupError) as error:
                error_log.report(error)
            await asyncio.sleep(
                _CHECK_EVERY if self.ready.is_set() and not error_log else _CHECK_UNTIL_LOADED_EVERY
            )

    async def _load(self, data: dict[str, bytes]) -> None:
        from_cert_manager = b"\n".join(data.get(key, b"") for key in ("tls.crt", "tls.key"))
        usable = [pem for pem in (from_cert_manager, data.get(CURRENT, b"")) if time_left(pem, self._host)]
        if not usable:
            raise LookupError(
                f"the Secret {SECRET_NAME} has none yet; {NAME}-admission or cert-manager issues it"
            )
        if usable[0] != self._served:
            await run_on(self._served_on, self._serve(usable[0]))  # or it could meet a handshake halfway
            self._served = usable[0]
            self.ready.set()

    async def _serve(self, pem: bytes) -> None:
        with NamedTemporaryFile() as file:
            file.write(pem)
            file.flush()
            self.ssl.load_cert_chain(file.name)
