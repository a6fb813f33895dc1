"""As much of S3 as the archive uses, on loopback, which can be made to hang or to fail."""

import os
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

_DATE = "<LastModified>2030-01-01T00:00:00.000Z</LastModified>"


class FlakyStore(ThreadingHTTPServer):
    url = "s3://bucket/archive"

    def __init__(self, monkeypatch):
        """It points this process, and the nodes that it starts, at itself and nowhere else."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.uploads = {}, {}
        self.fails = False
        self.put_refusal = None  # A status and a body.
        self.answers = threading.Event()  # Clear it to have every request hang.
        self.answers.set()
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
        }
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.answers.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _serve(self):
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        self.server.answers.wait()
        parts = urlsplit(self.path)
        key, query = unquote(parts.path).removeprefix("/bucket")[1:], parse_qsl(parts.query, True)
        fails = self.server.fails or len(body) < size
        status, reply, headers = (503, b"", {}) if fails else self._answer(key, dict(query), body)
        self.send_response(status)
        for name, value in {"Content-Length": len(reply), "ETag": '"tag"', **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _answer(self, key, query, body):
        files, uploads = self.server.files, self.server.uploads
        match self.command, "uploadId" in query:
            case "POST", _ if "delete" in query:
                (key,) = re.findall("<Key>(.*?)</Key>", body.decode())
                files.pop(key, None)
                return 200, f"<Result><Deleted><Key>{key}</Key></Deleted></Result>".encode(), {}
            case "POST", False:
                uploads[key] = {}
                return 200, b"<Result><UploadId>1</UploadId></Result>", {}
            case "PUT", True:
                uploads[key][int(query["partNumber"])] = body
            case "POST", True:
                files[key] = b"".join(part for _, part in sorted(uploads.pop(key).items()))
                return 200, b"<Result><ETag>tag</ETag></Result>", {}
            case "DELETE", True:
                del uploads[key]
            case "PUT", _ if self.server.put_refusal:
                return *self.server.put_refusal, {}
            case "PUT", _ if key in files and self.headers["If-None-Match"]:
                return 412, b"", {}
            case "PUT", _:
                files[key] = body
            case _ if "list-type" in query:
                return 200, self._list(query.get("prefix", "")), {}
            case _ if key not in files:
                return 404, b"", {}
            case _ if asked := self.headers["Range"]:
                first, last = map(int, re.findall(r"\d+", asked))
                given = {"Content-Range": f"bytes {first}-{last}/{len(files[key])}"}
                return 206, files[key][first : last + 1], given
            case _:
                return 200, files[key], {}
        return 200, b"", {}

    def _list(self, prefix):
        items = set()
        for key in [key for key in list(self.server.files) if key.startswith(prefix)]:
            name, slash, _ = key.removeprefix(prefix).partition("/")
            folder = f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
            file = f"<Contents><Key>{key}</Key><Size>0</Size>{_DATE}</Contents>"
            items.add(folder if slash else file)
        return f"<ListBucketResult>{''.join(sorted(items))}</ListBucketResult>".encode()
