"""The connections that the API server keeps open to a replica's webhook port."""

import json
import ssl
from http.client import HTTPSConnection

from priority_operator.sandbox.objects import pod
from tests.support.kube import until

REVIEW = json.dumps({"request": {"uid": "1", "namespace": "default", "object": pod("web")}})


def connect(replica):
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(replica.address, 9443, context=unverified, timeout=60)


def hangs_up(connection):
    connection.request("POST", "/default-class", REVIEW)
    response = connection.getresponse()
    assert json.load(response)["response"]["allowed"]
    return response.will_close


def test_a_stopping_replica_hangs_up_only_with_an_answer(shaky):
    connection = connect(shaky.operator)
    assert not hangs_up(connection)
    shaky.operator.process.terminate()
    until(lambda: hangs_up(connection))
    assert shaky.operator.process.wait(30) == 0


def test_a_caller_that_gives_up_leaves_no_traceback(shaky):
    connection = connect(shaky.operator)
    connection.request("POST", "/default-class", headers={"Content-Length": "100", "Expect": "100-continue"})
    assert b"100 Continue" in connection.sock.recv(100)
    connection.close()
    assert not hangs_up(connect(shaky.operator))
    assert shaky.operator.stop() == 0
    assert "Traceback" not in shaky.operator.log
