"""A loopback server that speaks plain HTTP, S3 or the Hub's API, and injects faults."""

import base64
import hashlib
import json
import os
import re
import socket
import struct
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

KEY, SECRET = "AKIDEXAMPLE", "s3cr3t/with+marks"
PAGE = 2
_used_ports = set()


def isolate(monkeypatch, home):
    """No setting of this machine reaches a test, and no test reaches another machine."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # The rest of tests/no_cloud.txt stays in force. These files are then looked for in `home`.
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")


def use_s3(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle_any(self):
        url = urlsplit(self.path)
        self.name, self.query = unquote(url.path)[1:], dict(parse_qsl(url.query, True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.entry = SimpleNamespace(
            method=self.command,
            path=self.path,
            headers=self.headers,
            port=self.client_address[1],
            sent=0,
        )
        self.server.log.append(self.entry)
        if not self.server.fault(self):
            self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any  # noqa: N815

    def reply(self, status, body=b"", headers=None, cut=None):
        """With `cut`, the connection is reset after that many bytes."""
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.entry.sent = len(body[:cut])
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut])
        if cut is not None:
            threading.Event().wait(0.05)  # or the reset would discard what is on its way
            linger = struct.pack("HH" if os.name == "nt" else "ii", 1, 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.close_connection = True
            socket.close(self.connection.detach())
        return True

    @property
    def range(self):
        found = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        return found and (int(found[1]), int(found[2]))

    def serve(self, data, headers=None, cut=None, most=None):
        if data is None:
            return self.reply(404, "<Error><Code>NoSuchKey</Code></Error>")
        tag = {"ETag": f'"{hash(data):x}"'}
        if not self.range:
            return self.reply(200, data, tag | (headers or {}), cut)
        first, last = self.range[0], min(self.range[1], len(data) - 1)
        if first > last:
            return self.reply(416)
        last = min(last, first + most - 1) if most else last
        tag["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.reply(206, memoryview(data)[first : last + 1], tag | (headers or {}), cut)


class Web(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        # The process remembers what it has learnt of a server, such as its region or its keys.
        while self.server_port in _used_ports:
            self.socket.close()
            super().__init__(("127.0.0.1", 0), Handler)
        _used_ports.add(self.server_port)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.log = {}, []
        #: Gets each request first, and says whether it has answered.
        self.fault = lambda _: False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        """Clients hang up on the faults that are injected."""

    def add_folder(self, prefix, folder):
        for file in folder.rglob("*"):
            if file.is_file():
                self.files[f"{prefix}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()

    def entries(self, prefix):
        """What is directly below `prefix`, with None for the size of a folder."""
        below = {
            key[len(prefix) :]: data for key, data in self.files.items() if key.startswith(prefix)
        }
        found = {
            key.split("/")[0]: None if "/" in key else len(data) for key, data in below.items()
        }
        return sorted(found.items())

    def answer(self, request):
        request.serve(self.files.get(request.name))


def error_xml(code, message=""):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"


def signed_by(request):
    """The ID of the key that a request is signed with, or None."""
    found = re.search(r"Credential=([^/]+)", request.headers.get("Authorization", ""))
    return found and found[1]


def checksums_of(data):
    digests = {
        "x-amz-checksum-crc32": zlib.crc32(data).to_bytes(4, "big"),
        "Content-MD5": hashlib.md5(data).digest(),
    }
    return {name: base64.b64encode(each).decode() for name, each in digests.items()}


class S3(Web):
    """Files are named "bucket/key". botocore checks each signature.

    As with Object Lock, each part must have a checksum.
    """

    def __init__(self):
        super().__init__()
        self.region, self.token, self.is_public = "us-east-1", None, False
        self.uploads, self.started = {}, 0
        #: More keys that it takes, by their IDs, each as its secret, its token and its expiry.
        self.keys = {}
        self._lock = threading.Lock()
        self.knows_crcs, self._uploads_with_crcs = True, set()

    def refusal(self, request):
        given = request.headers.get("Authorization")
        if not given:
            return None if self.is_public else (403, "AccessDenied")

        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        scope, names, signature = re.findall(r"=([^, ]+)", given)
        if scope.split("/")[2] != self.region:
            return 400, "AuthorizationHeaderMalformed"
        # As S3 does, this encodes the path and the query afresh.
        url = f"{self.url}/{quote(request.name, safe='/~')}"
        headers = {name: request.headers[name] for name in names.split(";")}
        signed = AWSRequest(request.command, url, headers, params=request.query)
        signed.context["timestamp"] = request.headers["x-amz-date"]
        known = {KEY: (SECRET, self.token, None)} | self.keys
        if signed_by(request) not in known:
            return 403, "InvalidAccessKeyId"
        secret, token, expiry = known[signed_by(request)]
        if expiry is not None and expiry < time.time():
            return 400, "ExpiredToken"
        signer = S3SigV4Auth(Credentials(signed_by(request), secret), "s3", self.region)
        text = signer.string_to_sign(signed, signer.canonical_request(signed))
        is_right = (
            signature == signer.signature(text, signed)
            and headers.get("x-amz-security-token") == token
            and "x-amz-content-sha256" in headers
        )
        return None if is_right else (403, "SignatureDoesNotMatch")

    def answer(self, request):
        if refusal := self.refusal(request):
            echo = f"<Message>{request.headers}</Message><Region>{self.region}</Region>"
            return request.reply(refusal[0], f"<Error><Code>{refusal[1]}</Code>{echo}</Error>")
        if "list-type" in request.query:
            return self.list(request)
        if "uploads" in request.query or "uploadId" in request.query:
            return self.upload(request)
        if request.command == "DELETE":
            self.files.pop(request.name, None)
            return request.reply(204)
        return super().answer(request)

    def list(self, request):
        prefix, start = request.query["prefix"], request.query.get("continuation-token", "+/=0")
        entries, end = self.entries(f"{request.name}/{prefix}"), int(start[3:]) + PAGE
        xml = f"<EncodingType>url</EncodingType><Prefix>{quote_plus(prefix)}</Prefix>"
        for name, size in entries[end - PAGE : end]:
            key = quote_plus(prefix + name, safe="/")
            xml += (
                f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>"
                if size is None
                else f"<Contents><Key>{key}</Key><Size>{size}</Size></Contents>"
            )
        if end < len(entries):
            xml += "<IsTruncated>true</IsTruncated>"
            xml += f"<NextContinuationToken>+/={end}</NextContinuationToken>"
        request.reply(200, f"<ListBucketResult>{xml}</ListBucketResult>")

    def upload(self, request):
        if "uploads" in request.query:
            with self._lock:
                self.started += 1
                upload = f"id/{self.started}"
            self.uploads[upload] = {}
            echo = {"x-amz-checksum-algorithm": None}
            if self.knows_crcs and request.headers["x-amz-checksum-algorithm"] == "CRC32":
                echo["x-amz-checksum-algorithm"] = "CRC32"
                self._uploads_with_crcs.add(upload)
            return request.reply(200, f"<UploadId>{upload}</UploadId>", echo)
        if request.query["uploadId"] not in self.uploads:
            return request.reply(404, "<Error><Code>NoSuchUpload</Code></Error>")
        has_crcs = request.query["uploadId"] in self._uploads_with_crcs
        if request.command == "PUT":
            # botocore gives a part a CRC even if the upload was not begun with that algorithm.
            gives_crc = self.knows_crcs and "x-amz-checksum-crc32" in request.headers
            checksum = "x-amz-checksum-crc32" if has_crcs or gives_crc else "Content-MD5"
            if checksum not in request.headers:
                return request.reply(400, error_xml("InvalidRequest", f"{checksum} is required"))
            if request.headers[checksum] != checksums_of(request.body)[checksum]:
                return request.reply(400, error_xml("BadDigest"))
            tag = f'"{hashlib.md5(request.body).hexdigest()}"'
            self.uploads[request.query["uploadId"]][request.query["partNumber"], tag] = request.body
            return request.reply(200, headers={"ETag": tag})
        if request.headers["If-None-Match"] == "*" and request.name in self.files:
            return request.reply(412, "<Error><Code>PreconditionFailed</Code></Error>")
        parts = self.uploads.pop(request.query["uploadId"])
        if request.command == "DELETE":
            return request.reply(204)
        named = re.findall(r"<PartNumber>(\d+)</PartNumber><ETag>(.*?)<", request.body.decode())
        if any(len(parts[each]) < 5 << 20 for each in named[:-1]):
            return request.reply(400, "<Error><Code>EntityTooSmall</Code></Error>")
        crcs = [checksums_of(parts[each])["x-amz-checksum-crc32"] for each in named if has_crcs]
        if re.findall("<ChecksumCRC32>(.*?)<", request.body.decode()) != crcs:
            return request.reply(400, error_xml("InvalidPart"))
        self.files[request.name] = b"".join(parts[each] for each in named)
        return request.reply(200, "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")


class Hub(Web):
    """Files are named "commit/path", of the one repository "owner/name"."""

    def __init__(self):
        super().__init__()
        self.revisions = {"main": "a" * 40}

    def answer(self, request):
        pattern = r"(?:api/models/|(?:api/)?kernels/)?owner/name/(revision|tree|resolve)/(.*)"
        if not (found := re.fullmatch(pattern, request.name)):
            return request.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        verb, rest = found.groups()
        if verb == "resolve":
            return request.serve(self.files.get(rest))
        if verb == "revision":
            if rest not in self.revisions:
                return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
            return request.reply(200, json.dumps({"sha": self.revisions[rest]}))
        entries, start = self.entries(rest + "/"), int(request.query.get("cursor", 0))
        page = [
            {
                "type": "directory" if size is None else "file",
                "size": size,
                "path": f"{rest}/{name}"[41:],
            }
            for name, size in entries[start : start + PAGE]
        ]
        link = f'<{self.url}/{request.name}?cursor={start + PAGE}>; rel="next"'
        more = {"Link": link} if start + PAGE < len(entries) else {}
        return request.reply(200 if entries else 404, json.dumps(page), more)
