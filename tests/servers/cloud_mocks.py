"""As much of each cloud's protocol as s3fs, gcsfs and adlfs use, on loopback."""

import json
import re
from xml.sax.saxutils import escape

from remote_support import S3, Web

_DATE = "Mon, 04 Jan 2027 00:00:00 GMT"


def _version(data):
    return abs(hash(data))


class Amazon(S3):
    """botocore's parser is stricter than ours, and s3fs puts an empty file in one request."""

    def answer(self, request):
        if "uploads" in request.query:
            self.started += 1
            self.uploads[name := f"id/{self.started}"] = {}
            root = "InitiateMultipartUploadResult"
            return request.reply(200, f"<{root}><UploadId>{name}</UploadId></{root}>")
        if request.command == "PUT" and not request.query:
            self.files[request.name] = request.body
            return request.reply(200)
        if request.command == "POST":
            swapped = rb"(<ETag>[^<]*</ETag>)(<PartNumber>\d+</PartNumber>)"
            request.body = re.sub(swapped, rb"\2\1", request.body)
        return super().answer(request)


class Google(Web):
    """The JSON API. Files are named "bucket/key"."""

    def __init__(self):
        super().__init__()
        self.uploads, self.started = {}, 0

    def described(self, name):
        bucket, key = name.split("/", 1)
        data = self.files[name]
        return {"bucket": bucket, "name": key, "size": len(data), "generation": f"{_version(data)}"}

    def answer(self, request):
        if request.name.startswith(("upload/", "session/")):
            return self.upload(request)
        found = re.fullmatch(r"(download/)?storage/v1/b/([^/]+)/o/?(.*)", request.name)
        is_download, bucket, key = found.groups()
        if not key:
            return self.list(request, bucket)
        key, _, moved_to = key.partition("/moveTo/o/")
        if (name := f"{bucket}/{key}") not in self.files:
            return request.reply(404)
        if is_download:
            return request.serve(self.files[name])
        if request.command == "DELETE":
            del self.files[name]
            return request.reply(204)
        if moved_to:
            self.files[name := f"{bucket}/{moved_to}"] = self.files.pop(name)
        return request.reply(200, json.dumps(self.described(name)))

    def list(self, request, bucket):
        prefix = request.query.get("prefix", "")
        entries = self.entries(f"{bucket}/{prefix}")
        files = [f"{bucket}/{prefix}{name}" for name, size in entries if size is not None]
        page = {
            "kind": "storage#objects",
            "items": [self.described(name) for name in files],
            "prefixes": [f"{prefix}{name}/" for name, size in entries if size is None],
        }
        request.reply(200, json.dumps(page))

    def upload(self, request):
        if request.name.startswith("upload/"):
            self.started += 1
            name = f"{request.name.split('/')[4]}/{request.query['name']}"
            self.uploads[session := f"session/{self.started}"] = name, bytearray()
            return request.reply(200, headers={"Location": f"{self.url}/{session}"})
        if request.command == "DELETE":
            del self.uploads[request.name]
            return request.reply(499)
        name, data = self.uploads[request.name]
        data += request.body
        if request.headers["Content-Range"].endswith("/*"):
            return request.reply(308, headers={"Range": f"bytes=0-{len(data) - 1}"})
        self.files[name] = bytes(self.uploads.pop(request.name)[1])
        return request.reply(200, json.dumps(self.described(name)))


class Azure(Web):
    """The Blob service of the account "account". Files are named "container/blob"."""

    def __init__(self):
        super().__init__()
        self.blocks = {}

    def answer(self, request):
        name, step = request.name.removeprefix("account/"), request.query.get("comp")
        if step == "list":
            return self.list(request, name)
        if step == "block":
            self.blocks[name, request.query["blockid"]] = request.body
            return request.reply(201)
        if step == "blocklist":
            if request.headers["If-None-Match"] == "*" and name in self.files:
                return request.reply(409, headers={"x-ms-error-code": "BlobAlreadyExists"})
            listed = re.findall(r"<Latest>(.*?)<", request.body.decode())
            self.files[name] = b"".join(self.blocks.pop((name, each)) for each in listed)
            return request.reply(201)
        if name not in self.files:
            return request.reply(404, headers={"x-ms-error-code": "BlobNotFound"})
        if request.command == "DELETE":
            del self.files[name]
            return request.reply(202)
        if asked := request.headers["x-ms-range"]:
            request.headers["Range"] = asked
        headers = {"x-ms-blob-type": "BlockBlob", "Last-Modified": _DATE}
        return request.serve(self.files[name], headers)

    def list(self, request, container):
        prefix, xml = request.query.get("prefix", ""), ""
        for name, size in self.entries(f"{container}/{prefix}"):
            if size is None and "delimiter" in request.query:
                xml += f"<BlobPrefix><Name>{escape(prefix + name)}/</Name></BlobPrefix>"
                continue
            properties = (
                f"<Content-Length>{size or 0}</Content-Length><BlobType>BlockBlob</BlobType>"
            )
            xml += f"<Blob><Name>{escape(prefix + name)}</Name>"
            xml += f"<Properties>{properties}</Properties></Blob>"
        start = f'<EnumerationResults ServiceEndpoint="{self.url}" ContainerName="{container}">'
        body = f"{start}<Blobs>{xml}</Blobs><NextMarker/></EnumerationResults>"
        request.reply(200, body, {"Content-Type": "application/xml"})
