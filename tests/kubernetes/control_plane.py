"""A real kube-apiserver and apiextensions-apiserver on one store, and a plain client of each."""

import http.client
import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import urlencode

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.ports import reserve_ports
from tests.wire import PATIENCE_S, eventually


class Server:
    def __init__(self, port, token, ca):
        self.port, self._token, self._ca = port, token, ca

    def open(self, method, path, body=None, **query):
        tls = ssl.create_default_context(cafile=self._ca)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The server makes its own certificate.
        link = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE_S, context=tls)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        link.request(method, f"{path}?{urlencode(query)}", body and json.dumps(body), headers)
        return closing(link)

    def call(self, method, path, body=None, **query):
        with self.open(method, path, body, **query) as link:
            response = link.getresponse()
            return response.status, response.read()

    def ok(self, method, path, body=None, **query):
        status, reply = self.call(method, path, body, **query)
        assert status < 300, reply
        return json.loads(reply)

    def watch(self, path, **query):
        """Yields the events until the server ends the stream."""
        with self.open("GET", path, watch="true", **query) as link:
            response = link.getresponse()
            assert response.status == 200, response.read()
            yield from map(json.loads, response)

    def is_ready(self):
        with suppress(OSError):
            return self.call("GET", "/readyz")[0] == 200


@contextmanager
def control_plane(directory, *flags):
    """Yields both servers. `flags` go to each, and must name the store. Logs are in `directory`."""
    directory.mkdir(exist_ok=True)
    token = secrets.token_hex()
    with ExitStack() as stack:

        def start(program, *own_flags):
            certificates, port = directory / program, reserve_ports()
            listening = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
            command = [program, *listening, f"--cert-dir={certificates}", *flags, *own_flags]
            with open(directory / f"{program}.log", "ab") as log:
                process = subprocess.Popen(command, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            server = Server(port, token, certificates / "apiserver.crt")
            eventually(lambda: process.poll() is not None or server.is_ready())
            assert process.poll() is None, f"{program} has stopped; see {log.name}"
            return server

        core = start("kube-apiserver", *_core_flags(directory, token))
        yield core, start("apiextensions-apiserver", *_extensions_flags(directory, token, core))


def _core_flags(directory, token):
    (tokens := directory / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
    (key := directory / "accounts.key").write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return [
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--insecure-port=0",
        "--event-ttl=10s",
        f"--token-auth-file={tokens}",
        "--service-account-issuer=kvstore",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--disable-admission-plugins=ServiceAccount",
        "--watch-cache-sizes=configmaps#0",  # So that their watches and lists go to the store.
    ]


def _extensions_flags(directory, token, core):
    ca = directory / "kube-apiserver" / "apiserver.crt"
    cluster = {"server": f"https://127.0.0.1:{core.port}", "certificate-authority": str(ca)}
    settings = {
        "clusters": [{"name": "core", "cluster": cluster}],
        "users": [{"name": "tester", "user": {"token": token}}],
        "contexts": [{"name": "only", "context": {"cluster": "core", "user": "tester"}}],
        "current-context": "only",
    }
    (kubeconfig := directory / "kubeconfig").write_text(json.dumps(settings))
    return [
        *(f"--{use}kubeconfig={kubeconfig}" for use in ("", "authentication-", "authorization-")),
        "--authentication-skip-lookup",
        # The older kube-apiserver lacks what these would ask it for.
        "--enable-priority-and-fairness=false",
        "--disable-admission-plugins=MutatingAdmissionPolicy,ValidatingAdmissionPolicy",
    ]
