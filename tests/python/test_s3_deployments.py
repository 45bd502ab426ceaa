"""S3 as it is deployed: checksums, regions, proxies, the server's words, and Google's interface."""

import sys

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeep
import tensorkeep.torch
from remote_support import KEY, S3, SECRET, error_xml, isolate, use_s3
from support import MIB, assert_same, run_cli, run_python
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save_file

SMALL = {"a": np.arange(6.0)}
LARGE = {f"w{at}": np.random.default_rng(at).random(500_001) for at in range(3)}
URL, GOOGLE_URL = "s3://bucket/m.safetensors", "gs://bucket/m.safetensors"
CRC, MD5 = "x-amz-checksum-crc32", "Content-MD5"


@pytest.fixture
def s3(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("TENSORKEEP_RETRIES", "1")
    with S3() as server:
        server.files["bucket/m.safetensors"] = safetensors.numpy.save(SMALL)
        use_s3(server, monkeypatch)
        yield server


@pytest.fixture
def google(s3, monkeypatch):
    """AWS's keys stay set, and must not be used."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.url)
    s3.region, s3.knows_crcs = "auto", False
    return s3


def checksums_sent(s3):
    parts = [each.headers for each in s3.log if each.method == "PUT"]
    return {name for headers in parts for name in (CRC, MD5) if name in headers}


def test_parts_carry_crcs_where_the_server_checks_them(s3):
    save_file(LARGE, URL)
    assert (checksums_sent(s3), s3.started) == ({CRC}, 1)


@pytest.mark.parametrize("refusal", [None, (400, "InvalidArgument"), (501, "NotImplemented")])
def test_an_older_server_gets_md5s_and_is_asked_for_crcs_once(s3, refusal):
    s3.knows_crcs = False
    s3.fault = lambda request: (
        refusal
        and "x-amz-checksum-algorithm" in request.headers
        and request.reply(refusal[0], error_xml(refusal[1]))
    )
    for _ in range(2):
        save_file(LARGE, URL)
    assert_same(load_file(URL), LARGE)
    assert (checksums_sent(s3), s3.uploads) == ({MD5}, {})
    assert sum("x-amz-checksum-algorithm" in each.headers for each in s3.log) == 1


def test_awss_setting_turns_the_crcs_off(s3, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_REQUIRED")
    save_file(LARGE, URL)
    assert (checksums_sent(s3), s3.started) == ({MD5}, 1)


@pytest.mark.parametrize("knows_crcs", [True, False])
def test_a_part_that_is_damaged_on_its_way_is_sent_again(s3, knows_crcs):
    s3.knows_crcs, once = knows_crcs, [b"?"]

    def damage(request):
        if request.query.get("partNumber") == "2" and once:
            request.body = once.pop() + request.body[1:]

    s3.fault = damage
    save_file(LARGE, URL)
    assert (s3.files["bucket/m.safetensors"], once) == (safetensors.numpy.save(LARGE), [])


@pytest.mark.parametrize("checksum", [False, True])
@pytest.mark.parametrize("ending", ["/", ".safetensors", ".pt"])
def test_every_layout_of_parts_gives_the_bytes_of_a_local_save(s3, tmp_path, checksum, ending):
    sizes = [3, 5 * MIB, 11 * MIB + 1, 0, 4 * MIB, 7, 6 * MIB]
    random = torch.Generator().manual_seed(0)
    tensors = {
        f"w{at}": torch.randint(256, [size], dtype=torch.uint8, generator=random)
        for at, size in enumerate(sizes)
    }
    tensorkeep.torch.save_file(tensors, tmp_path / "in.safetensors")
    options = ["--checksum"] * (checksum and ending != ".pt")
    options += ["--to-torch"] * (ending == ".pt")
    options += ["--max-shard-size", "17MB"] * (ending == "/")
    (tmp_path / "top").mkdir()
    for top in (tmp_path / "top", "s3://bucket/top"):
        done = run_cli("convert", tmp_path / "in.safetensors", f"{top}/out{ending}", *options)
        assert done.returncode == 0, done.stderr
    local = [each for each in (tmp_path / "top").rglob("*") if each.is_file()]
    assert len(local) == (3 if ending == "/" else 1)
    for file in local:
        assert s3.files[f"bucket/{file.relative_to(tmp_path)}"] == file.read_bytes()


def test_a_forked_child_that_ends_leaves_its_parents_upload_alone(s3):
    code = f"""
        import os, sys, numpy, tensorkeep
        writer = tensorkeep.Writer({URL!r}, {{"a": ("float64", [6])}})
        if os.fork() == 0:
            del writer
            sys.exit()
        os.wait()
        with writer:
            writer.write("a", -numpy.arange(6.0))
    """
    run_python(code)
    assert_same(load_file(URL), {"a": -SMALL["a"]})


@pytest.mark.parametrize("names_it_in", ["the bucket's header", "the message"])
def test_an_opt_in_region_is_found_once(s3, names_it_in):
    s3.region = "eu-south-1"

    def refuse_other_regions(request):
        if "/eu-south-1/" in request.headers["Authorization"]:
            return False
        if request.command == "HEAD" and names_it_in == "the bucket's header":
            return request.reply(400, headers={"x-amz-bucket-region": s3.region})
        named = s3.region if names_it_in == "the message" else "unspecified"
        words = f"The {named} location constraint is incompatible for the region specific endpoint."
        return request.reply(400, error_xml("IllegalLocationConstraintException", words))

    s3.fault = refuse_other_regions
    save_file(LARGE, URL)
    assert_same(load_file(URL), LARGE)
    assert sum("/us-east-1/" in each.headers["Authorization"] for each in s3.log) == 2


def test_a_proxy_may_rewrite_the_headers_that_are_not_signed(s3):
    def rewrite(request):
        for name in ("Accept-Encoding", "User-Agent", "Accept", "Expect", "Connection"):
            del request.headers[name]
            request.headers[name] = "gzip, gzip(gfe)"

    s3.fault = rewrite
    save_file(LARGE, URL)
    assert_same(load_file(URL), LARGE)


@pytest.mark.parametrize("status", [400, 403, 503])
def test_the_servers_own_message_is_shown_as_text_without_secrets(s3, monkeypatch, status):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hidden/token=")
    words = f"No kms:Decrypt&#27;[2J for {KEY}, hidden/token= or hidden%2Ftoken%3D"
    s3.fault = lambda request: request.reply(
        status, error_xml("Denied", f"{words}. {request.headers['Authorization']}")
    )
    with pytest.raises(SafetensorError) as caught:
        load_file(URL)
    assert f'{status} Denied: "No kms:Decrypt\\u001b[2J for ***, *** or ***.' in str(caught.value)
    assert "Signature=***" in str(caught.value)


@pytest.mark.parametrize("place", ["variables", "gsutil's file"])
def test_google_takes_hmac_keys(google, monkeypatch, tmp_path, place):
    keys = {"gs_access_key_id": "GOOG1", "gs_secret_access_key": "hidden"}
    google.keys["GOOG1"] = ("hidden", None, None)
    for name, value in keys.items() if place == "variables" else []:
        monkeypatch.setenv(name.upper(), value)
    if place != "variables":
        (tmp_path / "boto").write_text("\n".join(["[Credentials]", *map(" = ".join, keys.items())]))
        monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))
    # Its uploads know no conditions.
    google.fault = lambda request: (
        "If-None-Match" in request.headers and request.reply(400, error_xml("NotImplemented"))
    )
    save_file(LARGE, GOOGLE_URL)
    tensorkeep.convert(GOOGLE_URL, "gs://bucket/set/", max_shard_size="5MB")
    assert_same(tensorkeep.open("gs://bucket/set").load(), LARGE)
    assert checksums_sent(google) == {MD5}
    assert not any(KEY in str(each.headers) for each in google.log)


@pytest.mark.parametrize("variable", ["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"])
def test_google_takes_a_bearer_token(google, monkeypatch, variable):
    google.refusal = lambda request: (
        request.headers["Authorization"] != "Bearer ya29.good" and (401, "AuthenticationRequired")
    )
    monkeypatch.setenv(variable, "ya29.good")
    save_file(LARGE, GOOGLE_URL)
    assert_same(load_file(GOOGLE_URL), LARGE)
    monkeypatch.setenv(variable, "ya29.hidden")
    with pytest.raises(SafetensorError, match=r"(?s)Storage answered 401.*expired") as caught:
        load_file(GOOGLE_URL)
    assert "hidden" not in str(caught.value)


def test_a_file_of_googles_token_is_followed_during_a_transfer(google, monkeypatch, tmp_path):
    token = tmp_path / "token"
    token.write_text("first\n")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", str(token))
    google.refusal = lambda _: None
    google.fault = lambda request: "uploads" in request.query and not token.write_text("second")
    save_file(SMALL, GOOGLE_URL)
    tokens = [each.headers["Authorization"] for each in google.log]
    assert tokens == ["Bearer first", "Bearer second", "Bearer second"]


def test_with_no_keys_for_google_python_names_its_package(google, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(SafetensorError, match=r"needs the package gcsfs.*Or set GS_ACCESS_KEY_ID"):
        load_file(GOOGLE_URL)
    assert google.log == []


def test_with_no_keys_for_google_the_cli_reads_a_public_bucket_and_sends_none_of_awss(google):
    assert "No credentials were found in GS_ACCESS_KEY_ID" in run_cli("inspect", GOOGLE_URL).stderr
    google.is_public = True
    assert run_cli("inspect", GOOGLE_URL).returncode == 0
    assert not any("Authorization" in each.headers or SECRET in each.path for each in google.log)
