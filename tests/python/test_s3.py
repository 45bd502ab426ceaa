"""S3, on a loopback server that checks signatures with botocore. tests/servers has a real one."""

import contextlib
import json

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeep
import tensorkeep.torch
from remote_support import KEY, S3, SECRET, isolate
from support import FORMAT_FIXTURES, assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save_file

SMALL = {"a": np.arange(6.0), "b": np.ones((2, 4), "f4")}
LARGE = {f"w{at}": np.random.default_rng(at).random(1_200_001) for at in range(3)}
URL = "s3://bucket/m.safetensors"


@pytest.fixture
def s3(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with S3() as server:
        server.files["bucket/m.safetensors"] = safetensors.numpy.save(SMALL)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("TENSORKEEP_RETRIES", "1")
        yield server


@pytest.fixture
def aws(s3, monkeypatch, tmp_path):
    """The folder of the shared files, with no keys in the variables."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


@pytest.mark.parametrize("key", ["m.safetensors", "a b/c+d=é?#%41&~.safetensors"])
def test_a_save_has_the_references_bytes_and_loads(s3, key):
    save_file(LARGE, f"s3://bucket/{key}")
    assert s3.files[f"bucket/{key}"] == safetensors.numpy.save(LARGE)
    assert sum(each.method == "PUT" for each in s3.log) == 6
    assert_same(load_file(f"s3://bucket/{key}"), LARGE)


def test_a_session_token_is_signed_and_the_region_is_learnt(s3, monkeypatch):
    s3.token, s3.region = "hidden-token", "eu-west-3"
    monkeypatch.setenv("AWS_SESSION_TOKEN", s3.token)
    assert_same(load_file(URL), SMALL)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(
        SafetensorError, match=r"403 SignatureDoesNotMatch: .*\. Check the cred"
    ) as caught:
        load_file(URL)
    assert not any(each in str(caught.value) for each in ("hidden", KEY, "wrong"))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_shared_files_are_read(s3, aws, monkeypatch, ending):
    s3.region = "eu-west-3"
    config = f"""\ufeff[default]
region = us-west-1
# a comment
[profile work]
services = local
s3 =
  addressing_style = path
region=eu-west-3
[services local]
s3 =
  endpoint_url = {s3.url}/
"""
    keys = f"[work]\naws_access_key_id = {KEY}\nAWS_SECRET_ACCESS_KEY={SECRET}  \n"
    (aws / "config").write_text(config.replace("\n", ending), encoding="utf-8")
    (aws / "credentials").write_text(keys.replace("\n", ending))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the file's endpoint be missed, nothing leaves this machine.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert_same(load_file(URL), SMALL)
    assert len(s3.log) == 1
    monkeypatch.setenv("AWS_PROFILE", "play")
    with pytest.raises(SafetensorError, match="no profile 'play'"):
        load_file(URL)


def test_with_no_keys_only_a_public_bucket_opens(s3, aws):
    with pytest.raises(SafetensorError, match="No credentials were found"):
        load_file(URL)
    s3.is_public = True
    assert_same(load_file(URL), SMALL)
    with pytest.raises(SafetensorError, match="no such key"):
        load_file("s3://bucket/other")


@pytest.mark.parametrize("name", ["orbax/ocdbt-3", "orbax/folders-2", "tensorflow/saved_model"])
def test_a_folder_of_another_format_is_listed_page_by_page(s3, name):
    s3.add_folder("bucket/a b", FORMAT_FIXTURES / name)
    assert_same(
        tensorkeep.open("s3://bucket/a b").load(), tensorkeep.open(FORMAT_FIXTURES / name).load()
    )


def test_a_model_converts_from_s3_to_s3_and_a_new_set_replaces_the_old(s3, tmp_path):
    (tmp_path / "in").mkdir()
    torch.save(
        {k: torch.from_numpy(v) for k, v in LARGE.items()}, tmp_path / "in/pytorch_model.bin"
    )
    (tmp_path / "in/config.json").write_text('{"dtype": "float64"}')
    (tmp_path / "in/empty.txt").touch()
    s3.add_folder("bucket/in", tmp_path / "in")
    command = ["convert", "s3://bucket/in", "s3://bucket/out", "--max-shard-size", "10MB"]
    assert run_cli(*command).returncode == 0
    assert_same(tensorkeep.open("s3://bucket/out").load(), LARGE)
    assert "it exists" in run_cli(*command).stderr
    assert run_cli(*command, "--force").returncode == 0
    assert_same(tensorkeep.open("s3://bucket/out").load(), LARGE)
    assert len(s3.entries("bucket/out/")) == 6
    tensorkeep.convert("s3://bucket/in/", "s3://bucket/out", dtype="float16", force=True)
    assert [name for name, _ in s3.entries("bucket/out/")] == [
        "config.json",
        "empty.txt",
        "model.safetensors",
    ]
    assert json.loads(s3.files["bucket/out/config.json"]) == {"dtype": "float16"}
    assert not s3.uploads


def test_every_writer_takes_s3(s3, tmp_path):
    tensorkeep.torch.save_state({"step": 3}, "s3://bucket/state", blocking=False).wait()
    assert tensorkeep.torch.load_state("s3://bucket/state") == {"step": 3}
    assert run_cli("metadata", URL, "--set", "a=b").returncode == 0
    assert tensorkeep.open(URL).metadata() == {"a": "b"}
    (tmp_path / "plan.json").write_text('{"*": 0}')
    done = run_cli("split", URL, "s3://bucket/ranks", "--tp", 2, "--plan", tmp_path / "plan.json")
    assert done.returncode == 0, done.stderr
    assert_same(tensorkeep.open("s3://bucket/ranks").load(), SMALL)
    again = run_cli("split", URL, "s3://bucket/ranks", "--force", "--plan", tmp_path / "plan.json")
    assert "cannot replace at once" in again.stderr
    with pytest.raises(SafetensorError, match=r"only .*s3://.* can be written to"):
        save_file(SMALL, f"{s3.url}/bucket/m.safetensors")


def is_second_part(request):
    return request.query.get("partNumber") == "2"


def is_completion(request):
    return request.command == "POST" and "uploadId" in request.query


@pytest.mark.parametrize(
    ("is_hit", "status"), [(is_second_part, 500), (is_second_part, 403), (is_completion, 200)]
)
def test_a_failed_upload_is_aborted_and_the_old_object_stays(s3, is_hit, status):
    def fault(request):
        return is_hit(request) and request.reply(status, "<Error><Code>Broken</Code></Error>")

    s3.fault = fault
    with pytest.raises(SafetensorError, match=r"m\.safetensors: .*(500|Broken)"):
        save_file(LARGE, URL)
    assert (s3.started, s3.uploads) == (1, {})
    assert_same(load_file(URL), SMALL)
    if status != 403:
        once = [fault]
        s3.fault = lambda request: is_hit(request) and once and once.pop()(request)
        save_file(LARGE, URL)
        assert_same(load_file(URL), LARGE)


def test_a_failed_set_leaves_the_old_one_whole(s3):
    def save(tensors):
        tensors = {name: torch.from_numpy(each) for name, each in tensors.items()}
        tensorkeep.torch.save_sharded(tensors, "s3://bucket/set", max_shard_size=40)

    save(SMALL)
    before = dict(s3.files)
    s3.fault = lambda each: is_completion(each) and "index" in each.name and each.reply(403)
    with pytest.raises(SafetensorError, match="403"):
        save({name: each + 1 for name, each in SMALL.items()})
    assert (s3.files, s3.uploads) == (before, {})


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize("moment", ["00001-of", "00002-of", "index"])
def test_two_saves_at_once_leave_one_whole_model(s3, has_model, moment):
    def save(value):
        tensors = {f"w{at}": torch.full([8], value) for at in range(3)}
        with contextlib.suppress(SafetensorError):
            tensorkeep.torch.save_sharded(tensors, "s3://bucket/set", max_shard_size=64)

    def save_meanwhile(request):
        if is_completion(request) and moment in request.name:
            s3.fault = lambda _: False
            save(2)

    if has_model:
        save(0)
    s3.fault = save_meanwhile
    save(1)
    values = [each.tolist() for each in tensorkeep.open("s3://bucket/set").load().values()]
    assert values in (3 * [8 * [1]], 3 * [8 * [2]])


def test_a_lost_reply_to_a_completion_is_explained(s3):
    def complete_and_fail(request):
        if is_completion(request) and s3.uploads.pop(request.query["uploadId"], None):
            return request.reply(500)
        return False

    s3.fault = complete_and_fail
    with pytest.raises(SafetensorError, match="the old one or the new one, whole"):
        save_file(SMALL, URL)


def test_the_streaming_writer_commits_or_aborts(s3):
    declared = {name: (each.dtype, each.shape) for name, each in LARGE.items()}
    with pytest.raises(KeyError), tensorkeep.Writer(URL, declared):
        raise KeyError
    assert (s3.started, s3.uploads) == (1, {})
    with tensorkeep.Writer(URL, declared) as writer:
        for name in writer.remaining():
            writer.write(name, LARGE[name])
    assert_same(load_file(URL), LARGE)


@pytest.mark.parametrize(
    "url",
    [
        "s3://AKID:12/hidden+more@bucket/m.safetensors",
        "s3://AKID:hidden/more@bucket",
        "s3://bucket/m.safetensors?X-Amz-Signature=hidden",
        "http://me:a/hidden?b@127.0.0.1:1/m.safetensors",
    ],
)
def test_a_secret_in_a_mistaken_url_is_not_repeated(s3, url):
    for arguments in ([url], ["first", url]):
        message = run_cli("inspect", *arguments).stderr
        assert "://" in message
        assert "hidden" not in message
