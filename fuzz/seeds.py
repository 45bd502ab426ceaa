"""What each fuzzer starts from: the project's fixtures, and small files of the other formats."""

import contextlib
import io
import json
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
CODE_SEEDS = {
    "coreml": ["*.mlmodel"],
    "keras": ["*.h5"],
    "onnx": ["*.onnx"],
    "tensorflow": ["*.pb", "*/saved_model.pb"],
    "tflite": ["*.tflite"],
}
# Models with every kind of layer that `--layout torch` knows.
LAYOUT_SEEDS = {
    "onnx": ["onnx/*.onnx"],
    "keras": ["awkward.*", "keras3_more.keras", "keras2.h5"],
    "tensorflow": ["tensorflow1", "*_saved_model", "keras2_checkpoint"],
    "flax": ["linen.msgpack"],
}


def bundle(what: str, files: dict[str, bytes]) -> bytes:
    """The layout that bundle.hpp describes."""
    parts = (f"\n@file {name}\n".encode() + data for name, data in files.items())
    return f"@open {what}".encode() + b"".join(parts)


def files_in(folder: Path) -> dict[str, bytes]:
    found = sorted(each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_bytes() for each in found}


def rezipped(data: bytes, change: dict[str, bytes], compression: int = zipfile.ZIP_STORED) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change.get(name, old.read(name)))
    return file.getvalue()


def with_listing(data: bytes, program: Path) -> bytes:
    """Most runs skip libhdf5's child, which is slow and not ours, and change its answer instead."""
    name = "model.weights.h5"
    if data.startswith(b"PK") and name.encode() in data:
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
            return rezipped(data, {name: with_listing(archive.read(name), program)})
    if b"\x89HDF" not in (data[:4], data[512:516]):
        return data
    scratch = program.with_name("unlisted.h5")
    scratch.write_bytes(data)
    done = subprocess.run([program, f"--with-listing={scratch}"], capture_output=True, check=False)
    return done.stdout or data


def from_fixtures(target: str, program: Path) -> Iterator[bytes]:
    folder = FIXTURES / "formats" / target
    if not folder.is_dir():
        return
    files = {name: with_listing(data, program) for name, data in files_in(folder).items()}
    opened = {key.split()[0] for key in json.loads(files.pop("expected.json"))}
    for name in sorted(opened | {each.split("/")[0] for each in files}):
        top = name.split("/")[0]
        if top.endswith(".weights.json"):
            yield bundle(name, {key: data for key, data in files.items() if top[:7] in key})
        elif top in files:
            yield files[top]
        else:
            yield bundle(
                name, {key: data for key, data in files.items() if key.startswith(top + "/")}
            )
    if target == "keras":
        yield (folder / "keras2.h5").read_bytes()
    for pattern in CODE_SEEDS.get(target, ()):
        for path in sorted((FIXTURES / "code").glob(f"*/{pattern}")):
            yield with_listing(path.read_bytes(), program)
    for pattern in LAYOUT_SEEDS.get(target, ()):
        for path in sorted((FIXTURES / "layouts").glob(pattern)):
            if path.is_dir():
                inner = {f"{path.name}/{name}": data for name, data in files_in(path).items()}
                yield bundle(path.name, inner)
            else:
                yield with_listing(path.read_bytes(), program)


def reply(status: int, body: bytes | str = b"", **headers: str) -> bytes:
    lines = [str(status), *(f"{key.replace('_', '-')}: {value}" for key, value in headers.items())]
    return "\n".join([*lines, "", ""]).encode() + (body.encode() if isinstance(body, str) else body)


def identities(file: bytes) -> Iterator[bytes]:
    keys = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c"}
    as_json = json.dumps(keys | {"Expiration": "2100-01-02T03:04:05.6+05:30"})
    as_xml = "<A><AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey>"
    as_xml += "<Expiration>2001-01-02T03:04:05Z</Expiration></A>"
    expired = "<Error><Code>ExpiredToken</Code><Message>a b</Message></Error>"
    servers = {
        "api/token": reply(200, "token"),
        "credentials/role": reply(200, as_json),
        "security-credentials/": reply(200, "role"),
        "sts.": reply(200, as_xml),
        "program-output": as_json.encode(),
        "m.safe": reply(400, expired),
        "m.safetensors": file,
    }
    for config in (
        "",
        "credential_process = 'a b' c\\ d",
        "sso_role_name = r\nuse_fips_endpoint = true\nregion = us-iso-east-1",
        "role_arn = r\ncredential_source = Ec2InstanceMetadata\nduration_seconds = 900",
        'role_arn = r\nsource_profile = a b\n[profile "a b"]\nlogin_session = s',
    ):
        yield bundle(
            "s3://b/m.safetensors", {"aws-config": f"[default]\n{config}".encode()} | servers
        )
    yield bundle("gs://b/m.safetensors", servers)
    cdn = {"/resolve/": reply(302, location="https://c.invalid/x"), "c.inv": file}
    yield bundle("hf://buckets/o/n/m.safetensors", cdn)
    yield bundle(f"https://hf.co/o/n/blob/{'a' * 40}/m.safetensors", cdn)


def remote(model: bytes) -> Iterator[bytes]:
    whole = reply(206, model, content_range=f"bytes 0-{len(model) - 1}/{len(model)}", etag='"1"')
    start = reply(206, model[:40], content_range=f"bytes 0-39/{len(model)}", last_modified="Monday")
    rest = f"bytes 40-{len(model) - 1}/{len(model)}"
    url = "https://a.invalid/x/m.safetensors?sig=1"
    yield bundle(url, {"m.safe": whole})
    yield bundle(url, {"m.safe": reply(200, model, content_length=str(len(model)))})
    yield bundle(url, {"m.safe": reply(416, content_range="bytes */0")})
    yield bundle(url, {"m.s": start, "m.sa": reply(206, model[40:], content_range=rest)})
    yield bundle(url, {"a.inv": reply(302, location="https://b.invalid/y"), "b.inv": whole})
    yield bundle(url, {"m.safe": reply(429, ratelimit='"api";r=0;t=55')})
    yield bundle("http://a.invalid/x/", {"model.safetensors": whole})
    page = (
        "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>{}</IsTruncated>"
        "<NextContinuationToken>t&amp;</NextContinuationToken><Contents><Key>m/model.safetensors"
        "</Key><Size>99</Size></Contents><CommonPrefixes><Prefix>m/a%20b+/</Prefix>"
        "</CommonPrefixes></ListBucketResult>"
    )
    config = (
        b"[default]\nregion = eu-west-1\naws_access_key_id=a\naws_secret_access_key: b\n"
        b"aws_session_token=c\nservices=s\ns3 =\n  addressing_style = virtual\n# x\n"
        b"[services s]\ns3 =\n  endpoint_url = https://s3.invalid/\n"
    )
    yield bundle(
        "s3://b/m/",
        {
            "aws-config": config,
            "list-type": reply(200, page.format("true")),
            "continuation": reply(200, page.format("false")),
            "model.safetensors": whole,
            "uploads=": reply(200, "<UploadId>7</UploadId>"),
            "partNumber": reply(200, etag='"<&"'),
            "?uploadId": reply(200, "</CompleteMultipartUploadResult>"),
        },
    )
    yield from identities(whole)
    moved = reply(301, "<Code>PermanentRedirect</Code><Region>us-west-2</Region>")
    yield bundle("s3://c.d/m", {"east": moved, "west": reply(403, "<Code>ExpiredToken</Code>")})
    tree = json.dumps([{"path": "model.safetensors", "size": 99, "type": "file"}])
    yield bundle(
        "hf://o/n@refs/pr/1",
        {
            "/revision/": reply(200, json.dumps({"sha": "a" * 40})),
            "/tree/": reply(200, tree, link='<https://h.invalid/t?cursor=2>; rel="next"'),
            "cursor": reply(200, '[{"path": "onnx", "type": "directory"}]'),
            "model.safetensors": whole,
        },
    )
    yield bundle("hf://datasets/o/n/f", {"/api/": reply(403, x_error_code="GatedRepo")})
