"""Token files, credential plugins and OIDC refreshes, as kubectl treats them."""

import base64
import json
import os
import pty
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from priority_operator.client.credentials import Credentials, CredentialsError

EXEC_VERSION = "client.authentication.k8s.io/v1"


def kubeconfig(folder, user):
    entries = {
        "cluster": {"server": "https://127.0.0.1:1"},
        "user": user,
        "context": {"cluster": "a", "user": "a"},
    }
    config = {f"{kind}s": [{"name": "a", kind: entry}] for kind, entry in entries.items()}
    (folder / "config").write_text(yaml.safe_dump(config | {"current-context": "a"}))
    return str(folder / "config")


def plugin(script):
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "sh", "args": ["-c", script]}}


def prints(**status):
    credential = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})
    return f"cat <<END\n{credential}\nEND"


def test_a_token_file_may_end_in_a_newline(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    assert Credentials(kubeconfig(tmp_path, {"tokenFile": "token"}))._authorization == "Bearer secret"


@pytest.mark.parametrize(("script", "cause"), [("exit 3", "failed with exit code 3"), (prints(), "no token")])
def test_a_plugin_that_fails_is_an_error(tmp_path, script, cause):
    with pytest.raises(CredentialsError, match=cause):
        Credentials(kubeconfig(tmp_path, plugin(script)))


@pytest.mark.parametrize(("expiry", "runs"), [("2000-01-01T00:00:00Z", 2), ("2999-01-01T00:00:00Z", 1)])
def test_a_plugin_runs_again_once_its_token_expires(tmp_path, expiry, runs):
    script = f"echo >> {tmp_path}/runs; {prints(token='a', expirationTimestamp=expiry)}"
    assert Credentials(kubeconfig(tmp_path, plugin(script)))._refresh() == "Bearer a"
    assert (tmp_path / "runs").read_text() == "\n" * runs


def test_a_plugin_can_prompt_while_output_goes_to_a_file(tmp_path):
    config = kubeconfig(tmp_path, plugin(f"echo Code: >&2; read code; {prints(token='$code')}"))
    program = f"import {Credentials.__module__} as c; print(c.Credentials({config!r})._authorization)"
    ours, theirs = pty.openpty()
    os.write(ours, b"1234\n")
    result = subprocess.run([sys.executable, "-c", program], stdin=theirs, capture_output=True, text=True)
    os.close(ours)
    os.close(theirs)
    assert (result.stderr, result.stdout) == ("Code:\n", "Bearer 1234\n")


def test_a_refreshed_oidc_token_is_saved(tmp_path, monkeypatch):
    class Provider(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            tokens = {"access_token": "a", "id_token": "new.id.token", "refresh_token": "second"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(tokens | {"token_endpoint": issuer}).encode())

        do_POST = do_GET

    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")  # this provider has no certificate
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        issuer = f"http://127.0.0.1:{server.server_port}"
        claims = base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=")
        login = {"idp-issuer-url": issuer, "client-id": "a", "client-secret": "b"}
        tokens = {"id-token": f"a.{claims}.c", "refresh-token": "first"}
        config = kubeconfig(tmp_path, {"auth-provider": {"name": "oidc", "config": login | tokens}})
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        try:
            assert Credentials(config)._authorization == "Bearer new.id.token"
        finally:
            server.shutdown()
            thread.join()
    saved = yaml.safe_load((tmp_path / "config").read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert saved == login | {"id-token": "new.id.token", "refresh-token": "second"}
