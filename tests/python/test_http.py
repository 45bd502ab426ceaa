"""Reading over HTTP, from a server that misbehaves in each way that real ones do."""

import email.utils
import gzip
import io
import itertools
import json
import os
import signal
import ssl
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeep
import tensorkeep.torch
from remote_support import Web, isolate
from support import CLI, FORMAT_FIXTURES, MIB, assert_same, python_command, run_cli, run_python
from system_needs import posix_only
from tensorkeep import SafetensorError, safe_open
from tensorkeep.numpy import load_file

RANDOM = np.random.default_rng(0)
TENSORS = {f"w{at}": RANDOM.standard_normal((1024, 768), "f4") for at in range(4)}
DATA = safetensors.numpy.save(TENSORS)


@pytest.fixture
def web(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("TENSORKEEP_RETRIES", "2")
    with Web() as server:
        server.files["m.safetensors"] = DATA
        server.model = f"{server.url}/m.safetensors"
        yield server


def sent_by(server):
    return sum(each.sent for each in server.log)


def after_opening(fault, times=None):
    """Apply `fault` to requests other than for the file's start, or to the first few of those."""
    turns = itertools.count()
    return lambda request: (
        request.range[0] > 0 and (times is None or next(turns) < times) and fault(request)
    )


def test_a_url_works_wherever_a_path_does(web, tmp_path):
    assert_same(load_file(web.model), TENSORS)
    assert_same(tensorkeep.open(web.model).load(), TENSORS)
    halves = {name: each.astype("f2") for name, each in TENSORS.items()}
    assert_same(load_file(web.model, dtype="float16"), halves)
    with safe_open(web.model, "np") as file:
        for key in [np.s_[5:700:3, 100:200], np.s_[::-100], np.s_[3, 4:]]:
            assert np.array_equal(file.get_slice("w2")[key], TENSORS["w2"][key])
    share = tensorkeep.torch.load_rank(web.model, {"*": 1}, 1, 2)
    assert np.array_equal(share["w3"], TENSORS["w3"][:, 384:])
    (tmp_path / "plan.json").write_text('{"*": 0}')
    for command in [
        ["convert", tmp_path / "copy.safetensors"],
        ["diff", tmp_path / "copy.safetensors"],
        ["split", tmp_path / "ranks", "--tp", 2, "--plan", tmp_path / "plan.json"],
        *([name] for name in ("inspect", "verify", "scan", "metadata")),
    ]:
        for form in [[], ["--json"]][: 2 if command[0] in ("inspect", "diff", "scan") else 1]:
            done = run_cli(command[0], f"{web.model}?Signature=hidden", *command[1:], *form)
            assert done.returncode == 0, done.stderr
            assert "hidden" not in done.stdout + done.stderr
    assert (tmp_path / "copy.safetensors").read_bytes() == DATA


def test_shards_and_other_formats_work_unchanged(web, tmp_path):
    tensors = {name: torch.from_numpy(each) for name, each in TENSORS.items()}
    tensorkeep.torch.save_sharded(tensors, tmp_path / "set", max_shard_size="4MB")
    torch.save(tensors, tmp_path / "set/other name.pt")
    np.savez_compressed(tmp_path / "set/a.npz", **TENSORS)
    web.add_folder("set", tmp_path / "set")
    for name in ("", "model.safetensors.index.json", "other%20name.pt", "a.npz"):
        assert_same(tensorkeep.open(f"{web.url}/set/{name}").load(), TENSORS)
    web.add_folder("formats", FORMAT_FIXTURES)
    for name in ("onnx/raw.onnx", "tflite/int8.tflite", "tensorflow/frozen.pb"):
        assert_same(
            tensorkeep.open(f"{web.url}/formats/{name}").load(),
            tensorkeep.open(FORMAT_FIXTURES / name).load(),
        )


def test_inspect_takes_two_requests_whatever_the_header(web):
    web.files["wide.safetensors"] = safetensors.numpy.save(
        {f"tensor.{at}": np.ones(1) for at in range(90_000)}
    )
    assert run_cli("inspect", web.model).returncode == 0
    assert len(web.log) == 1
    assert run_cli("inspect", f"{web.url}/wide.safetensors").returncode == 0
    assert len(web.log) == 3


def test_only_what_is_needed_is_sent_over_few_connections(web):
    with safe_open(web.model, "np") as file:
        for name in TENSORS:
            file.get_slice(name)[:512]
    assert sent_by(web) <= 1.1 * len(DATA) / 2
    assert (len(web.log), len({each.port for each in web.log})) == (5, 1)
    web.log.clear()
    tensorkeep.torch.load_rank(web.model, {"*": 0}, 1, 4)
    assert sent_by(web) <= 1.1 * len(DATA) / 4


@pytest.mark.parametrize(("columns", "bands"), [(1500, 1), (4200, 2)])
def test_a_column_major_array_is_not_sent_again_for_every_tile(web, path, columns, bands):
    array = np.arange(4096 * columns, dtype="i4").reshape(columns, 4096).T
    np.save(file := io.BytesIO(), array)
    web.files["a.npy"] = file.getvalue()
    assert run_cli("convert", f"{web.url}/a.npy", path).returncode == 0
    assert sent_by(web) <= 1.1 * bands * array.nbytes
    assert np.array_equal(safetensors.numpy.load_file(path)["tensor"], array)


def test_a_column_major_member_of_several_bands_has_its_crc_checked(web, path):
    np.savez(file := io.BytesIO(), a=np.zeros((4200, 4096), "i4").T)
    file.getbuffer()[MIB] ^= 1
    web.files["a.npz"] = file.getvalue()
    assert "CRC" in run_cli("convert", f"{web.url}/a.npz", path).stderr
    assert not path.exists()


def test_ranges_are_in_flight_together(web):
    all_here = threading.Barrier(3, timeout=10)
    web.fault = after_opening(lambda _: all_here.wait() < 0, times=3)
    assert_same(load_file(web.model), TENSORS)
    assert not all_here.broken


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: request.reply(503),
        lambda request: request.reply(429),
        lambda request: request.serve(DATA, cut=0),
        lambda request: request.reply(200, DATA, {"ETag": f'"{hash(DATA):x}"'}),
        lambda _: time.sleep(1),
    ],
)
def test_a_passing_fault_is_retried_and_a_lasting_one_ends(web, fault, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_TIMEOUT", "0.4")
    web.fault = after_opening(fault, times=2)
    assert_same(load_file(web.model), TENSORS)
    web.fault = after_opening(fault)
    with pytest.raises(SafetensorError, match=r"m\.safetensors: tensor 'w\d'.*in 3 attempts"):
        load_file(web.model)


@pytest.mark.parametrize("asked", [{"Retry-After": 1}, {"RateLimit": '"api";r=0;t=1'}])
def test_retry_after_is_kept_to(web, asked):
    web.fault = after_opening(lambda request: request.reply(429, headers=asked), 1)
    start = time.monotonic()
    safe_open(web.model, "np").get_tensor("w1")
    assert time.monotonic() - start >= 1
    web.fault = lambda request: request.reply(503, headers={"Retry-After": 9000})
    with pytest.raises(SafetensorError, match="asks for a wait of 9000 s"):
        load_file(web.model)
    later = email.utils.formatdate(time.time() + 9000, usegmt=True)
    web.fault = lambda request: request.reply(503, headers={"Retry-After": later})
    with pytest.raises(SafetensorError, match=r"asks for a wait of (899.|9000) s"):
        load_file(web.model)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("limit", [{"cut": 700_001}, {"most": 700_001}])
def test_a_read_resumes_where_it_stopped(web, limit, dtype):
    web.fault = after_opening(lambda request: request.serve(DATA, **limit))
    expected = {name: each.astype(dtype) for name, each in TENSORS.items()}
    assert_same(load_file(web.model, dtype=dtype), expected)
    assert sent_by(web) < 1.5 * len(DATA)


@pytest.mark.parametrize(
    ("other", "headers"),
    [
        (DATA[:-1] + b"?", {}),
        (DATA + b" ", {"ETag": None}),
        (DATA[:1000], {"ETag": None}),
        (DATA, {"ETag": None, "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}),
    ],
    ids=["tag", "longer", "shorter", "date"],
)
def test_a_file_that_changes_is_never_mixed(web, other, headers):
    dated = {"Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"} if "Last-Modified" in headers else {}
    web.fault = lambda request: request.serve(DATA, dict.fromkeys(headers) | dated)
    file = safe_open(web.model, "np")
    web.fault = lambda request: request.serve(other, headers)
    with pytest.raises(SafetensorError, match="changed on the server"):
        file.get_tensor("w3")


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"Content-Range": f"bytes 1-{3 * MIB}/{len(DATA)}"}, "wrong Content-Range"),
        ({"Content-Range": None}, "wrong Content-Range"),
        ({"Content-Range": "bytes 0-5/*"}, "wrong Content-Range"),
        ({"Content-Length": 10}, "wrong Content-Range"),
        ({"Content-Encoding": "gzip"}, "compressed as 'gzip'"),
    ],
)
def test_other_bytes_are_never_taken_for_the_data(web, headers, message):
    def fault(request):
        return request.serve(DATA, headers)

    for web.fault in (fault, after_opening(fault)):
        with pytest.raises(SafetensorError, match=message):
            safe_open(web.model, "np").get_tensor("w1")


def test_a_server_that_ignores_ranges_is_asked_once(web):
    web.fault = lambda request: request.reply(200, DATA, cut=MIB if len(web.log) == 1 else None)
    assert_same(load_file(web.model), TENSORS)
    assert len(web.log) == 2
    web.fault = lambda request: request.reply(
        200, gzip.compress(DATA[:99]), {"Content-Encoding": "gzip"}
    )
    with pytest.raises(SafetensorError, match="compressed"):
        load_file(web.model)


def test_a_password_stays_with_its_host_and_an_expired_redirect_is_resolved_again(web):
    with Web() as store:
        store.files["blob"], signature = DATA, ["1"]
        store.fault = lambda request: request.query["sig"] != signature[0] and request.reply(403)
        web.fault = lambda request: request.reply(
            302, headers={"Location": f"{store.url}/blob?sig={signature[0]}"}
        )
        file = safe_open(web.model.replace("//", "//me:hidden@"), "np")
        file.get_tensor("w1")
        assert len(web.log) == 1
        signature[0] = "2"
        assert_same(file.get_tensors(), TENSORS)
        assert all("Authorization" in each.headers for each in web.log)
        assert not any("Authorization" in each.headers for each in store.log)


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (401, {}, "denies access"),
        (403, {}, "may have expired"),
        (404, {}, "no such file"),
        (416, {}, "the file is empty"),
        (302, {"Location": "/again?sig=hidden"}, "redirects more than 10 times"),
        (302, {"Location": "file:///hidden"}, "another protocol"),
    ],
)
def test_a_refusal_says_what_to_do_and_shows_no_secret(web, status, headers, message, tmp_path):
    web.fault = lambda request: request.reply(status, "hidden", headers)
    url = web.model.replace("//", "//me:hidden@") + "?sig=hidden"
    for load in (load_file, tensorkeep.open, tensorkeep.torch.load_state):
        with pytest.raises(SafetensorError, match=f"{web.model}: .*{message}") as caught:
            load(url)
        assert "hidden" not in str(caught.value)
    assert "hidden" not in run_cli("convert", url, tmp_path / "out.safetensors").stderr


@pytest.mark.parametrize(
    "shard",
    [
        "../m.safetensors",
        "/m.safetensors",
        "{url}/m.safetensors",
        "%2e%2e/m.safetensors",
        "..\\m.safetensors",
        "?/../m.safetensors",
    ],
)
def test_an_index_causes_no_request_outside_its_folder(web, shard):
    listed = {"weight_map": {"w0": shard.format(url=web.url)}}
    web.files["set/model.safetensors.index.json"] = json.dumps(listed).encode()
    with pytest.raises(SafetensorError, match=r"not a name inside|is missing"):
        tensorkeep.open(f"{web.url}/set/model.safetensors.index.json")
    assert all(each.path.startswith("/set/") and "/../" not in each.path for each in web.log)


def test_a_proxy_is_used(web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    assert_same(load_file("http://127.0.0.1:1/m.safetensors"), TENSORS)
    assert web.log[0].path.startswith("http://127.0.0.1:1/")


@posix_only("openssl program")
def test_a_certificate_must_be_trusted(web, monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    making += " -addext subjectAltName=IP:127.0.0.1"
    # Without the libraries of a libcurl that is under test.
    plain = {"PATH": os.environ["PATH"]}
    subprocess.run(
        [*making.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
        env=plain,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = Web()
    secure.socket, secure.files = context.wrap_socket(secure.socket, server_side=True), web.files
    url = f"https://127.0.0.1:{secure.server_port}/m.safetensors"
    with secure:
        with pytest.raises(SafetensorError, match="certificate is not trusted"):
            load_file(url)
        for name in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert_same(load_file(url), TENSORS)
        secure.fault = lambda request: request.reply(302, headers={"Location": web.model})
        with pytest.raises(SafetensorError, match="another protocol"):
            load_file(url)


@pytest.mark.parametrize("stalled", ["the start", "the last tile"])
@pytest.mark.parametrize("program", ["python", "cli"])
@posix_only("signals")
def test_ctrl_c_ends_a_wait_for_the_server(web, program, stalled, tmp_path):
    waiting, released = threading.Event(), threading.Event()

    def stall(request):
        if stalled == "the start" or request.range[1] == len(DATA) - 1:
            waiting.set()
            released.wait(60)

    web.fault = stall
    code = "import sys, tensorkeep.numpy; tensorkeep.numpy.load_file(sys.argv[1])"
    cli = [CLI, "convert", web.model, tmp_path / "out.safetensors"]
    with subprocess.Popen(cli if program == "cli" else python_command(code, web.model)) as child:
        assert waiting.wait(30)
        child.send_signal(signal.SIGINT)
        assert child.wait(20) == -signal.SIGINT
    released.set()
    assert not os.listdir(tmp_path)


def test_libcurl_is_loaded_only_for_a_url_and_a_fork_has_its_own_connections(web):
    code = """
        import os, sys, tensorkeep
        assert "libcurl.so" not in open("/proc/self/maps").read()
        file = tensorkeep.safe_open(sys.argv[1], "np")
        if os.fork() == 0:
            file.get_tensor("w1")
            os._exit(0)
        print(os.wait()[1], file.get_tensor("w2").shape)
    """
    assert run_python(code, web.model) == "0 (1024, 768)"
    first, child, parent = (each.port for each in web.log)
    assert first == parent != child


def test_an_fsspec_file_is_a_source():
    import fsspec

    files = fsspec.filesystem("memory")
    files.pipe("m.safetensors", DATA)
    with files.open("m.safetensors") as file:
        assert_same(tensorkeep.open(file).load(), TENSORS)
    with fsspec.open("memory://m.safetensors") as file:
        assert_same(load_file(file), TENSORS)


def test_a_file_with_no_version_is_read_from_one_reply(web, monkeypatch):
    web.fault = lambda request: request.serve(DATA, {"ETag": None})
    assert_same(load_file(web.model), TENSORS)
    assert [each.headers["Range"] for each in web.log] == ["bytes=0-65535", None]
    file = safe_open(web.model, "np")
    web.fault = lambda request: request.serve(DATA[:999] + b"news" + DATA[1003:], {"ETag": None})
    with pytest.raises(SafetensorError, match="changed on the server"):
        file.get_tensor("w0")
    monkeypatch.setenv("TENSORKEEP_ASSUME_UNCHANGED", "1")
    file.get_tensor("w1")
    assert web.log[-1].sent == TENSORS["w1"].nbytes


def test_a_folder_that_cannot_be_listed_is_not_vouched_for(web):
    assert "Name each file" in run_cli("scan", f"{web.url}/").stderr
    web.fault = lambda request: request.reply(401)
    assert "denies access" in run_cli("inspect", f"{web.url}/").stderr


def test_the_libcurl_on_the_library_path_is_the_one_that_is_used(web):
    places = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    chosen = [file for place in places if place for file in Path(place).glob("libcurl.so.4")]
    if not chosen:
        pytest.skip("`make test-libcurl` puts one there")
    load_file(web.model)
    assert str(chosen[0].resolve()) in Path("/proc/self/maps").read_text()
