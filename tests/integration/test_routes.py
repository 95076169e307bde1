"""Both commands reach the cluster that kubectl reaches, as the same user and by the same route."""

import asyncio
import json

import pytest

from priority_operator.client.credentials import Credentials, CredentialsError
from priority_operator.sandbox.programs import default_version, kubernetes_programs
from tests.support.routes import ADDRESS, CA, HOST, ONLY_IN_CERTIFICATE, PROXIES, SERVERS, observe

FIRST, SECOND = (f"http://127.0.0.1:{PROXIES[name]}" for name in ("first", "second"))
SOCKS = f"socks5://127.0.0.1:{PROXIES['socks']}"
IN_A_POD = {"KUBERNETES_SERVICE_HOST": ADDRESS, "KUBERNETES_SERVICE_PORT": str(SERVERS["pod"])}
PORT = SERVERS["staging"]


def config(server, name="", current=None, host=HOST, cluster=None, user=None, **context):
    name = name or server
    cluster = {"server": f"https://{host}:{SERVERS[server]}", "certificate-authority": CA, **(cluster or {})}
    return json.dumps(
        {
            "current-context": name if current is None else current,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": f"for-{server}"}}],
        }
    )


def case(server, proxy=None, files=None, flags=None, command=(), **environment):
    files = {"staging": config("staging"), "production": config("production"), **(files or {})}
    given = {"files": files, "flags": flags or {}, "command": command, "environment": environment}
    return given | {"expected": server and [server, proxy]}


def staging(proxy=None, host=HOST, cluster=None, user=None, **environment):
    files = {".kube/config": config("staging", host=host, cluster=cluster, user=user)}
    return case("staging", proxy, files, **environment)


def merged(server, first, **options):
    return case(server, files={"a": first}, KUBECONFIG="a:production", **options)


def exempting(entry, proxy=None, host=HOST):
    return staging(proxy, host, HTTPS_PROXY=FIRST, NO_PROXY=entry)


EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "interactiveMode": "Never"}
LOGIN = json.dumps({"apiVersion": EXEC["apiVersion"], "kind": "ExecCredential", "status": {"token": "fresh"}})
TWICE = json.loads(config("staging"))
TWICE["clusters"] += json.loads(config("production", "staging"))["clusters"]
AS = {"token": "t", "as": "jo", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/y": ["z"]}}

CASES = {
    "the first current-context": case("staging", KUBECONFIG="staging:production"),
    "the other way round": case("production", KUBECONFIG="production:staging"),
    "an empty current-context": merged("production", config("staging", current="")),
    "a context from a later file": merged("production", config("staging", current="production")),
    "one name in two files": merged("staging", config("staging", "production")),
    "one name twice in a file": merged(None, json.dumps(TWICE)),
    "an empty file": merged("production", ""),
    "a broken file": merged(None, "{"),
    "a BOM and CRLF": merged("staging", "\ufeff" + config("staging").replace(", ", ",\r\n ")),
    "missing files and empty entries": case("production", KUBECONFIG=":none::production:staging"),
    "a context that is nowhere": merged(None, config("staging", current="gone")),
    "--context": case("production", flags={"context": "production"}, KUBECONFIG="staging:production"),
    "--kubeconfig": case("production", flags={"kubeconfig": "production"}, KUBECONFIG="staging"),
    "--kubeconfig is no list": case(None, flags={"kubeconfig": "staging:production"}),
    "an empty KUBECONFIG": staging(KUBECONFIG=""),
    "KUBECONFIG hides the home": case(None, files={".kube/config": config("staging")}, KUBECONFIG="none"),
    "a namespace": merged("staging", config("staging", namespace="shop")),
    "no scheme": case(
        "plain", files={".kube/config": config("plain", cluster={"server": f"{HOST}:{SERVERS['plain']}"})}
    ),
    "a path": staging(cluster={"server": f"https://{HOST}:{PORT}/k8s/clusters/c-1"}),
    "no TLS": case(
        "plain",
        files={".kube/config": config("plain", cluster={"server": f"http://{HOST}:{SERVERS['plain']}"})},
    ),
    "a relative token file": case(
        "staging", files={".kube/config": config("staging", user={"tokenFile": "t"}), ".kube/t": "filed"}
    ),
    "a relative plugin": case(
        "staging",
        files={
            ".kube/config": config("staging", user={"exec": EXEC}),
            ".kube/login": f"#!/bin/sh\necho '{LOGIN}'",
        },
    ),
    "impersonation": staging(user=AS),
    "a pod": case("pod", **IN_A_POD),
    "a pod with POD_NAMESPACE": case("pod", POD_NAMESPACE="told", **IN_A_POD),
    "a pod with a kubeconfig at home": staging(**IN_A_POD),
    "a pod with --context": case(
        "staging", None, {".kube/config": config("staging", current="")}, {"context": "staging"}, **IN_A_POD
    ),
    "a pod with an unknown --context": case(None, flags={"context": "staging"}, **IN_A_POD),
    "a pod with a missing --kubeconfig": case(None, flags={"kubeconfig": "none"}, **IN_A_POD),
    "a pod with a missing KUBECONFIG": case("pod", KUBECONFIG="none", **IN_A_POD),
    "a pod with no current-context": case(
        "pod", files={".kube/config": config("staging", current="")}, **IN_A_POD
    ),
    "a pod behind a proxy": case("pod", "first", HTTPS_PROXY=FIRST, **IN_A_POD),
    "a pod with NO_PROXY": case("pod", HTTPS_PROXY=FIRST, NO_PROXY="192.0.2.0/24", **IN_A_POD),
    "HTTPS_PROXY": staging("first", HTTPS_PROXY=FIRST),
    "https_proxy": staging("second", https_proxy=SECOND),
    "capitals win": staging("first", HTTPS_PROXY=FIRST, https_proxy=SECOND),
    "a proxy with no scheme": staging("first", HTTPS_PROXY=FIRST.removeprefix("http://")),
    "other proxy variables": staging(HTTP_PROXY=FIRST, ALL_PROXY=SECOND),
    "loopback": staging(host="127.0.0.1", HTTPS_PROXY=FIRST),
    "localhost": staging(host="localhost", HTTPS_PROXY=FIRST),
    "proxy-url": staging("second", cluster={"proxy-url": SECOND}, HTTPS_PROXY=FIRST, NO_PROXY="*"),
    "proxy-url to loopback": staging("second", "127.0.0.1", {"proxy-url": SECOND}),
    "tls-server-name": staging("first", cluster={"tls-server-name": ONLY_IN_CERTIFICATE}, HTTPS_PROXY=FIRST),
    "SOCKS": staging("socks", cluster={"proxy-url": SOCKS}),
    "SOCKS with tls-server-name": staging(
        "socks", cluster={"tls-server-name": ONLY_IN_CERTIFICATE}, HTTPS_PROXY=SOCKS
    ),
    "a proxy that is down": case(None, KUBECONFIG="staging", HTTPS_PROXY="socks5://127.0.0.1:1"),
    "no_proxy": staging(HTTPS_PROXY=FIRST, no_proxy=HOST),
    **{
        f"NO_PROXY={entry}": exempting(entry)
        for entry in ("*", HOST, "corp.test", ".corp.test", "*.corp.test", "x, CORP.test ,", f"{HOST}:{PORT}")
    },
    **{
        f"NO_PROXY={entry}": exempting(entry, "first")
        for entry in (",", "orp.test", f".{HOST}", f"{HOST}:443", "127.0.0.0/8", "*corp.test", "::1")
    },
    **{
        f"NO_PROXY={entry}": exempting(entry, host=ADDRESS)
        for entry in (ADDRESS, f"{ADDRESS}:{PORT}", "192.0.2.1/24")
    },
    **{
        f"NO_PROXY={entry}": exempting(entry, "first", ADDRESS)
        for entry in (f"{ADDRESS}:443", "192.0.2.128/25", "fd00::/8")
    },
    "adopt": case(
        "staging",
        "first",
        command=("kubectl-priority", "adopt", "high", "--yes"),
        KUBECONFIG="staging:production",
        HTTPS_PROXY=FIRST,
        **IN_A_POD,
    ),
    "run": case(
        "staging",
        command=("priority-operator", "run"),
        KUBECONFIG="staging:production",
        HTTPS_PROXY=FIRST,
        NO_PROXY=".corp.test",
        **IN_A_POD,
    ),
}


def test_the_route_is_kubectls():
    seen = observe(kubernetes_programs(default_version()) / "kubectl", CASES)
    for name, (kubectls, ours) in seen.items():
        assert (kubectls and [kubectls["server"], kubectls["proxy"]]) == CASES[name]["expected"], name
        if CASES[name]["command"]:
            del kubectls["path"], ours["path"]
        assert ours == kubectls, name


def test_a_change_of_context_in_another_terminal_does_not_move_a_running_command(tmp_path):
    files = [tmp_path / "first", tmp_path / "second"]
    plain = {"certificate-authority": None}
    files[0].write_text(config("staging", cluster=plain))
    files[1].write_text(config("production", cluster=plain))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", ":".join(map(str, files)))
        credentials = Credentials()
    files[0].write_text(config("staging", current="production", cluster=plain, user={"token": "renewed"}))
    asyncio.run(credentials._renew(float("inf"), reload=True))
    assert (credentials.context, credentials._authorization) == ("staging", "Bearer renewed")
    files[0].write_text(config("production", "staging", cluster=plain))
    with pytest.raises(CredentialsError, match="it now leads to"):
        asyncio.run(credentials._renew(float("inf"), reload=True))
