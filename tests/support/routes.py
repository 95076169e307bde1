"""Servers and proxies that note who reaches them, in a network and a file system of their own.

kubectl never sends loopback addresses through a proxy, and looks for a pod's credentials at a fixed path.
So `observe` runs this file in new namespaces, where it may own any name, address and path.
"""

import asyncio
import fcntl
import json
import os
import signal
import socket
import ssl
import struct
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from unittest import mock

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from priority_operator.client.api import Api, ApiError
from priority_operator.client.credentials import Credentials, CredentialsError

HOST, ADDRESS, ONLY_IN_CERTIFICATE = "api.corp.test", "192.0.2.7", "kubernetes.test"
SERVERS = {"staging": 6441, "production": 6442, "pod": 6443, "plain": 6480}
PROXIES = {"first": 3121, "second": 3122, "socks": 1080}
CA = "/run/ca.pem"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SET_ADDRESS, _SET_FLAGS, _UP = 0x8916, 0x8914, 1


def observe(kubectl, cases):
    """For each case, the first request of kubectl and of ours; None for one that sent nothing."""
    command = ["unshare", "--map-root-user", "--mount", "--net", sys.executable, __file__, kubectl]
    result = subprocess.run(command, input=json.dumps(cases), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(result.stdout)


def _furnish():
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(ADDRESS))
        fcntl.ioctl(handle, _SET_ADDRESS, alias)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    Path("/run/hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
    subprocess.run(["mount", "--bind", "/run/hosts", "/etc/hosts"], check=True)

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=routes")
    names = [x509.DNSName(each) for each in (HOST, ONLY_IN_CERTIFICATE, "localhost")]
    names += [x509.IPAddress(ip_address(each)) for each in (ADDRESS, "127.0.0.1")]
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName(names), False)
        .add_extension(x509.BasicConstraints(True, None), True)
        .sign(key, hashes.SHA256())
        .public_bytes(pem)
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path(CA).write_bytes(certificate)
    Path("/run/key.pem").write_bytes(private)
    _ACCOUNT.mkdir(parents=True)
    for file, text in {
        "token": "of-the-pod",
        "namespace": "pods-own",
        "ca.crt": certificate.decode(),
    }.items():
        (_ACCOUNT / file).write_text(text)


class _Network:
    def __init__(self):
        self._requests, self._proxy = asyncio.Queue(), None

    async def start(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(CA, "/run/key.pem")
        tls.sni_callback = lambda connection, name, _: setattr(self, "_server_name", name)
        runner = web.ServerRunner(web.Server(self._answer))
        await runner.setup()
        for name, port in SERVERS.items():
            await web.TCPSite(runner, "0.0.0.0", port, ssl_context=None if name == "plain" else tls).start()
        self._proxies = [
            await asyncio.start_server(self._tunnel, "127.0.0.1", each) for each in PROXIES.values()
        ]

    async def _answer(self, request):
        self._requests.put_nowait(
            {
                "server": _name(SERVERS, request.transport),
                "proxy": self._proxy,
                "token": request.headers.get("Authorization", "").partition(" ")[2],
                "path": request.path,
                "serverName": self._server_name if request.secure else None,
                "as": sorted(f"{k}: {v}".lower() for k, v in request.headers.items() if "Impersonate" in k),
            }
        )
        return web.json_response({"kind": "Status", "code": 403, "message": "noted"}, status=403)

    async def _tunnel(self, reader, writer):
        self._proxy = _name(PROXIES, writer)
        if self._proxy == "socks":
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(b"\5\0")
            port, reply = int.from_bytes((await reader.read(512))[-2:]), b"\5\0\0\1" + bytes(6)
        else:
            port = int((await reader.readuntil(b"\r\n\r\n")).split()[1].rpartition(b":")[2])
            reply = b"HTTP/1.1 200 OK\r\n\r\n"
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(reply)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(_pump(reader, back_writer), _pump(back_reader, writer))

    async def first_request(self, client):
        """The client is ended at its first request, since the operator would go on trying."""
        self._requests, self._proxy = asyncio.Queue(), None
        running, request = asyncio.create_task(client), asyncio.create_task(self._requests.get())
        await asyncio.wait([running, request], return_when=asyncio.FIRST_COMPLETED)
        found = request.result() if request.done() else None
        request.cancel()
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
        return found


def _name(ports, transport):
    return next(name for name, port in ports.items() if port == transport.get_extra_info("sockname")[1])


async def _pump(source, sink):
    with suppress(OSError):
        while data := await source.read(65536):
            sink.write(data)
    sink.close()


async def _run(command, environment):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    process = await asyncio.create_subprocess_exec(*command, env=environment, **quiet)
    try:
        await process.wait()
    finally:
        with suppress(ProcessLookupError):
            if process.returncode is None:
                os.kill(process.pid, signal.SIGKILL)
        await process.wait()


async def _call(flags, environment):
    """What both commands do, without the second that each takes to start."""
    with mock.patch.dict(os.environ, environment, clear=True), suppress(ApiError, CredentialsError):
        credentials = Credentials(flags.get("kubeconfig"), flags.get("context"))
        async with Api(credentials) as api:
            await api.send("POST", f"/api/v1/namespaces/{credentials.namespace}/configmaps", {})


def _enter(home, files):
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
        (home / path).chmod(0o700)
    os.chdir(home)
    return home


async def _main(kubectl, cases):
    network, seen = _Network(), {}
    await network.start()
    for number, (name, case) in enumerate(cases.items()):
        home = _enter(Path(f"/run/case-{number}"), case["files"])
        environment = {"HOME": str(home), "PATH": os.defpath} | case["environment"]
        flags = [f"--{flag}={value}" for flag, value in case["flags"].items()]
        theirs = _run([kubectl, "create", "configmap", "probe", "--validate=false", *flags], environment)
        if command := case["command"]:
            ours = _run([Path(sys.executable).with_name(command[0]), *command[1:], *flags], environment)
        else:
            ours = _call(case["flags"], environment)
        seen[name] = [await network.first_request(theirs), await network.first_request(ours)]
    print(json.dumps(seen))


if __name__ == "__main__":
    _furnish()
    asyncio.run(_main(sys.argv[1], json.load(sys.stdin)))
