"""nginx and SeaweedFS, on loopback. `make test-servers` installs them."""

import contextlib
import json
import os
import socket
import subprocess
import time

import boto3
import botocore.config
import numpy as np
import pytest
import safetensors.numpy

import tensorkeep
from remote_support import KEY, SECRET, isolate
from support import MIB, assert_same, run_cli, run_python, write_sparse
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save_file

TENSORS = {f"w{at}": np.random.default_rng(at).random((1500, 1000)) for at in range(3)}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def running(command, probe):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 90
            while True:
                try:
                    probe()
                    break
                except Exception:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)
            yield
        finally:
            server.kill()


@pytest.fixture(scope="module", autouse=True)
def settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("home"))
        yield patch


@pytest.fixture
def nginx(tmp_path):
    (port,) = free_ports(1)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {tmp_path}/pid; events {{}}
        http {{
          access_log {tmp_path}/log; gzip on; gzip_types *;
          {" ".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)}
          server {{
            listen 127.0.0.1:{port}; root {tmp_path};
            location /whole/ {{ alias {tmp_path}/; max_ranges 0; }}
          }}
        }}""")
    command = ["/usr/sbin/nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    with running(command, lambda: socket.create_connection(("127.0.0.1", port)).close()):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def s3(settings, tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("weed"), free_ports(8)
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [
        f"{each}.port{kind}"
        for each in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    options = "-s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3.port.iceberg=0"
    command = [os.environ["WEED"], "server", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    command += options.split() + [
        f"-{name}={port}" for name, port in zip(names, ports, strict=True)
    ]
    settings.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports[0]}")
    settings.setenv("AWS_ACCESS_KEY_ID", KEY)
    settings.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    config = botocore.config.Config(signature_version="s3v4")
    client = boto3.client("s3", "us-east-1", config=config)
    with running(command, lambda: client.create_bucket(Bucket="bucket")):
        yield client


def test_nginx_serves_ranges_or_one_whole_download(nginx, tmp_path):
    safetensors.numpy.save_file(TENSORS, tmp_path / "m.safetensors")
    assert_same(load_file(f"{nginx}/m.safetensors"), TENSORS)
    assert_same(load_file(f"{nginx}/whole/m.safetensors"), TENSORS)
    file = tensorkeep.safe_open(f"{nginx}/m.safetensors", "np")
    assert (tmp_path / "log").read_text().count("/whole/") == 1
    os.utime(tmp_path / "m.safetensors", (1, 1))
    with pytest.raises(SafetensorError, match="changed on the server"):
        file.get_tensor("w1")


def test_boto3_and_tensorkeep_read_what_the_other_writes(s3):
    key, data = "a b/c+d=é.safetensors", safetensors.numpy.save(TENSORS)
    save_file(TENSORS, f"s3://bucket/{key}")
    assert s3.get_object(Bucket="bucket", Key=key)["Body"].read() == data
    s3.put_object(Bucket="bucket", Key="theirs", Body=data)
    assert_same(tensorkeep.open("s3://bucket/theirs").load(), TENSORS)
    assert_same(tensorkeep.open("s3://bucket/a b").load(), TENSORS)
    signed = s3.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": key})
    assert_same(load_file(signed), TENSORS)


def test_a_bucket_with_object_lock_takes_either_checksum(s3, monkeypatch):
    s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    s3.put_object_lock_configuration(
        Bucket="locked", ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    for checksums in ("when_supported", "when_required"):
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", checksums)
        save_file(TENSORS, f"s3://locked/{checksums}")
        stored = s3.get_object(Bucket="locked", Key=checksums)["Body"].read()
        assert stored == safetensors.numpy.save(TENSORS)


def test_googles_scheme_speaks_to_a_real_server(s3, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.meta.endpoint_url)
    monkeypatch.setenv("GS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("GS_SECRET_ACCESS_KEY", SECRET)
    save_file(TENSORS, "gs://bucket/google/m.safetensors")
    assert_same(tensorkeep.open("gs://bucket/google").load(), TENSORS)


def test_wrong_keys_are_refused(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SafetensorError, match="403 SignatureDoesNotMatch"):
        save_file(TENSORS, "s3://bucket/refused")


def test_a_listing_of_many_pages_is_whole(s3, tmp_path):
    for at in range(1010):
        s3.put_object(Bucket="bucket", Key=f"many/a{at}.ot", Body=b"")
    save_file(TENSORS, "s3://bucket/many/z.safetensors")
    assert len(tensorkeep.convert("s3://bucket/many", tmp_path / "out").skipped) == 1010


def test_a_failed_upload_leaves_no_parts(s3, tmp_path):
    (tmp_path / "bad.csv").write_text("1.5;2.5\n" * 2_000_000 + "1.5;word\n")
    assert "word" in run_cli("convert", tmp_path / "bad.csv", "s3://bucket/bad.safetensors").stderr
    assert "Uploads" not in s3.list_multipart_uploads(Bucket="bucket")


def test_s3_to_s3_takes_fixed_memory_and_no_local_file(s3, tmp_path):
    write_sparse(tmp_path / "m.safetensors", {f"w{at}": [100 * MIB] for at in range(10)})
    tensorkeep.convert(tmp_path / "m.safetensors", "s3://bucket/large")
    code = """
        import resource, tensorkeep
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        tensorkeep.convert("s3://bucket/large", "s3://bucket/set", max_shard_size="400MB")
        print(peak_memory())
    """
    assert int(run_python(code)) < 256e6
    assert run_cli("diff", tmp_path / "m.safetensors", "s3://bucket/set").returncode == 0
