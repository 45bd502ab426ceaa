"""The Hub as it behaves: its CDN, its rate limits, its outages, and the forms of its addresses."""

import collections
import json
import threading
import time

import huggingface_hub
import pytest
import safetensors.torch
import torch

import tensorkeep
from remote_support import Hub, Web, isolate
from support import MIB, assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, save_sharded

COMMIT = "a" * 40
TENSORS = {f"w{at}": torch.full((4, 4), float(at)) for at in range(3)}
LARGE = {f"w{at}": torch.rand(3 * MIB) for at in range(4)}
FILE = "hf://owner/name/model.safetensors"
EXPIRED = {"X-Error-Message": 'User Access Token "laptop" is expired'}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("TENSORKEEP_RETRIES", "2")
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        server.files[f"{COMMIT}/model.safetensors"] = safetensors.torch.save(TENSORS)
        server.files[f"{COMMIT}/config.json"] = server.files[f"{COMMIT}/vocab.json"] = b"{}"
        yield server


@pytest.fixture
def cdn(hub):
    """It has the weights. An address is good for the range that was resolved, until it expires."""

    def redirect(request):
        name = request.name.partition("/resolve/")[2]
        if not name.endswith(".safetensors") or name not in hub.files:
            return False
        bound = request.headers.get("Range", "any")
        address = f"{server.url}/{name}?range={bound}&epoch={server.epoch}&sig=hidden"
        return request.reply(302, headers={"Location": address})

    def check(request):
        is_good = request.query["range"] in ("any", request.headers["Range"])
        return not (is_good and request.query["epoch"] == str(server.epoch)) and request.reply(403)

    with Web() as server:
        server.files, server.epoch, server.fault, hub.fault = hub.files, 0, check, redirect
        yield server


@pytest.fixture
def cache(hub, tmp_path):
    """As `from_pretrained` leaves it: with the weights and the config, and no list of files."""
    folder = tmp_path / ".cache/huggingface/hub/models--owner--name"
    save_sharded(TENSORS, folder / "snapshots" / COMMIT)
    (folder / "snapshots" / COMMIT / "config.json").write_text("{}")
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(COMMIT)
    return folder


def resolves(hub):
    names = [each.path.rpartition("/")[2] for each in hub.log if "/resolve/" in each.path]
    return collections.Counter(names)


@pytest.mark.parametrize("options", [[], ["--dtype", "f16"], ["--quantize", "fp8"]])
def test_a_conversion_resolves_each_file_once(hub, cdn, tmp_path, options):
    from quantized_support import tiny_model, train_bpe

    tiny_model(tmp_path / "whole")
    train_bpe(tmp_path / "whole")
    tensorkeep.convert(tmp_path / "whole", tmp_path / "in", max_shard_size="200kB")
    (tmp_path / "in/README.md").write_text("long " * 200_000)
    hub.files.clear()
    hub.add_folder(COMMIT, tmp_path / "in")
    done = run_cli("convert", "hf://owner/name", f"{tmp_path}/out/", *options)
    assert done.returncode == 0, done.stderr
    assert resolves(hub) == {each.name: 1 for each in (tmp_path / "in").iterdir()}
    assert not any("Range" in each.headers for each in hub.log)
    assert len({each.path for each in hub.log}) == len(hub.log)
    assert (tmp_path / "out/README.md").read_text() == "long " * 200_000


@pytest.mark.parametrize("url", [FILE, f"{{}}/owner/name/resolve/{COMMIT}/model.safetensors"])
def test_an_address_that_expires_is_resolved_again_once_for_all_threads(hub, cdn, url):
    hub.files[f"{COMMIT}/model.safetensors"] = safetensors.torch.save(LARGE)
    model = tensorkeep.open(url.format(hub.url), "pt")
    assert_same(model.load(), LARGE)
    assert resolves(hub)["model.safetensors"] == 1 < len(cdn.log)
    cdn.epoch += 1
    assert_same(model.load(), LARGE)
    assert resolves(hub)["model.safetensors"] == 2


def test_a_renamed_repository_is_resolved_without_a_range_too(hub, cdn):
    redirect = hub.fault
    hub.fault = lambda request: (
        request.reply(307, headers={"Location": request.path.replace("/name/", "/new/")})
        if "/name/resolve/" in request.path
        else redirect(request)
    )
    assert_same(load_file(FILE), TENSORS)
    assert "range=any" in cdn.log[0].path


def test_a_cdn_that_refuses_every_address_ends_in_an_error(hub, cdn):
    cdn.fault = lambda request: request.reply(403)
    with pytest.raises(SafetensorError, match="for the download answered 403") as caught:
        load_file(FILE)
    assert "hidden" not in str(caught.value)


def test_a_mirror_that_serves_large_files_itself_is_read_by_ranges(hub):
    hub.files[f"{COMMIT}/model.safetensors"] = safetensors.torch.save(LARGE)
    assert_same(load_file(FILE), LARGE)
    assert sum("/resolve/" in each.path and "Range" not in each.headers for each in hub.log) == 1


@pytest.mark.parametrize("status", [200, 429])
def test_no_request_is_sent_while_the_rate_limit_is_used_up(hub, status):
    times, limit = [], {"RateLimit": '"pages";r=5;t=200, "api"; r=0; t=1'}

    def fault(request):
        times.append(time.monotonic())
        return len(times) == 1 and request.reply(status, json.dumps({"sha": COMMIT}), limit)

    hub.fault = fault
    assert_same(tensorkeep.open("hf://owner/name", "pt").load(), TENSORS)
    assert times[1] - times[0] >= 1


def test_a_limit_that_lasts_too_long_is_an_error_that_suggests_a_token(hub):
    hub.fault = lambda request: request.reply(429, headers={"RateLimit": '"api";r=0;t=3000'})
    with pytest.raises(SafetensorError, match=r"429 \(with HF_TOKEN.*a wait of 3000 s"):
        load_file(FILE)
    assert len(hub.log) == 1


OUTAGES = {
    "down": lambda request: request.reply(503),
    "reset": lambda request: request.reply(200, "{}", cut=0),
    "rate limit": lambda request: request.reply(429, headers={"RateLimit": '"api";r=0;t=200'}),
    "expired token": lambda request: request.reply(401, headers=EXPIRED),
    "a login page": lambda request: request.reply(200, "<html>"),
}


@pytest.mark.filterwarnings("ignore:.*this is the cached commit")
@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("revision", ["", f"@{COMMIT}"])
def test_a_cached_model_opens_without_the_hub(hub, cache, monkeypatch, tmp_path, outage, revision):
    monkeypatch.setenv("HF_TOKEN", "hf_old")
    hub.fault, url = OUTAGES[outage], f"hf://owner/name{revision}"
    assert_same(load_file(f"{url}/model.safetensors"), TENSORS)
    assert_same(tensorkeep.open(f"{url}/model.safetensors", "pt").load(), TENSORS)
    assert_same(tensorkeep.open(url, "pt").load(), TENSORS)
    assert resolves(hub) == {}
    is_warned = f"@{COMMIT}/: this is the cached commit" in run_cli("inspect", url).stderr.replace(
        "'", ""
    )
    assert is_warned == (not revision)
    # The cache lacks vocab.json, and cannot know that.
    assert "cached files are copied" in run_cli("convert", url, f"{tmp_path}/out/").stdout
    assert "might be missed" in run_cli("scan", url, "--json").stdout
    with pytest.raises(SafetensorError, match="not in the Hub's cache, and cannot be fetched"):
        tensorkeep.open(f"{url}/vocab.json")


@pytest.mark.parametrize("cached", ["other.safetensors", "banner.png"])
def test_other_cached_files_are_not_taken_for_the_model(hub, cache, cached):
    other = safetensors.torch.save({"other": torch.ones(1)})
    (cache / "snapshots" / COMMIT / "model.safetensors").unlink()
    (cache / "snapshots" / COMMIT / cached).write_bytes(other)
    hub.files[f"{COMMIT}/{cached}"] = other
    hub.fault = OUTAGES["down"]
    for url in ("hf://owner/name", f"hf://owner/name@{COMMIT}", FILE):
        with pytest.raises(SafetensorError, match="503, in 3 attempts"):
            tensorkeep.open(url)
    if cached == "other.safetensors":
        (cache / "snapshots" / COMMIT / "config.json").unlink()
        with pytest.warns(UserWarning, match="the cached commit, which may be older than 'main'"):
            assert list(tensorkeep.open(f"hf://owner/name/{cached}").load()) == ["other"]


def test_a_passing_fault_does_not_bring_out_an_older_commit(hub, cache):
    hub.revisions["main"] = "b" * 40
    hub.files[f"{'b' * 40}/model.safetensors"] = safetensors.torch.save({"new": torch.ones(1)})
    hub.fault = lambda request: len(hub.log) <= 2 and request.reply(503)
    assert list(tensorkeep.open("hf://owner/name").load()) == ["new"]


def test_a_hub_that_never_answers_is_waited_for_once(hub, cache, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_TIMEOUT", "2")
    never = threading.Event()
    hub.fault = lambda _: never.wait(60)
    with pytest.warns(UserWarning, match="the cached commit"):
        assert_same(tensorkeep.open("hf://owner/name", "pt").load(), TENSORS)
    assert len(hub.log) == 1
    never.set()


def test_the_hub_is_asked_again_after_an_outage(hub, cache, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORKEEP_TIMEOUT", "1")
    hub.fault = OUTAGES["down"]
    model = tensorkeep.open(f"hf://owner/name@{COMMIT}", "pt")
    hub.fault = lambda _: False
    monkeypatch.delenv("TENSORKEEP_TIMEOUT")
    time.sleep(1.1)
    assert "vocab.json" in tensorkeep.convert("hf://owner/name", tmp_path / "out").copied
    assert_same(model.load(), TENSORS)


def test_a_cache_without_weights_does_not_end_the_retries(hub, cache):
    (cache / "snapshots" / COMMIT / "model.safetensors").unlink()
    hub.fault = lambda request: len(hub.log) in (1, 3) and request.reply(503)
    assert_same(tensorkeep.open("hf://owner/name", "pt").load(), TENSORS)


def test_a_pinned_commit_that_is_whole_in_the_cache_needs_no_request(hub, cache, tmp_path):
    (cache / "trees").mkdir()
    files = {name: {"size": 2, "blob_id": ""} for name in ("config.json", "model.safetensors")}
    (cache / f"trees/{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": files}))
    url = f"hf://owner/name@{COMMIT}"
    assert_same(tensorkeep.open(f"{url}/model.safetensors", "pt").load(), TENSORS)
    report = tensorkeep.convert(url, tmp_path / "out")
    assert (hub.log, report.copied, report.skipped) == ([], ["config.json"], {})


def test_a_real_download_by_the_hubs_client_needs_no_request(monkeypatch):
    from quantized_support import hub_folder

    snapshot = hub_folder("sentence-transformers/all-MiniLM-L6-v2")
    with Web() as down:
        down.fault = OUTAGES["down"]
        monkeypatch.setenv("HF_ENDPOINT", down.url)
        url = f"hf://sentence-transformers/all-MiniLM-L6-v2@{snapshot.name}"
        loaded = load_file(f"{url}/model.safetensors")
        assert down.log == []
        assert_same(tensorkeep.open(url, "pt").load(), loaded)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (EXPIRED["X-Error-Message"], "has expired"),
        ('OAuth token verification failed: "exp" claim timestamp check failed', "has expired"),
        ("Invalid credentials in Authorization header", "is invalid, or has expired"),
    ],
)
def test_an_expired_token_is_called_that(hub, monkeypatch, tmp_path, words, message):
    headers = {"X-Error-Message": words, "X-Error-Code": "RepoNotFound"}
    hub.fault = lambda request: request.reply(401, headers=headers)
    (tmp_path / "token").write_text("hf_hidden")
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    with pytest.raises(SafetensorError, match=f"/token {message}. Run `hf auth login` again"):
        load_file(FILE)
    monkeypatch.setenv("HF_TOKEN", "hf_hidden")
    with pytest.raises(SafetensorError, match=f"token in HF_TOKEN {message}"):
        load_file(FILE)


@pytest.mark.parametrize("kind", ["model", "kernel"])
@pytest.mark.parametrize("revision", [None, "refs/pr/1", "refs/convert/v1.x", "a/b", COMMIT])
def test_the_addresses_that_the_hubs_client_writes_open(hub, kind, revision):
    hub.revisions[revision] = COMMIT
    hub.files[f"{COMMIT}/a b/c#d.safetensors"] = hub.files[f"{COMMIT}/model.safetensors"]
    for path in ("", "a b", "a b/c#d.safetensors"):
        address = huggingface_hub.utils.HfUri(kind, "owner/name", revision, path)
        assert_same(tensorkeep.open(address.to_uri(), "pt").load(), TENSORS)
        if path or revision:
            assert_same(tensorkeep.open(address.to_url(hub.url), "pt").load(), TENSORS)
    assert_same(load_file(address.to_url(hub.url)), TENSORS)


def test_a_bucket_is_read_and_may_change(hub):
    files = {"run/model.safetensors": safetensors.torch.save(LARGE), "run-2": b""}

    def answer(request):
        kind, _, path = request.name.partition("buckets/owner/name/")
        verb, _, path = path.partition("/")
        if kind != "api/":
            return request.serve(files.get(path) if verb == "resolve" else None)
        # Its prefixes are matched as text.
        names = [name for name in files if name.startswith(path)] if path else ["run-2"]
        entries = [{"type": "file", "path": name, "size": len(files[name])} for name in names]
        return request.reply(200, json.dumps([*entries, {"type": "directory", "path": "run"}]))

    hub.answer = answer
    address = huggingface_hub.utils.HfUri("bucket", "owner/name", None, "run")
    for url in (address.to_uri(), address.to_url(hub.url)):
        model = tensorkeep.open(url, "pt")
        assert_same(model.load(), LARGE)
    files["run/model.safetensors"] = safetensors.torch.save({k: -v for k, v in LARGE.items()})
    with pytest.raises(SafetensorError, match="changed on the server"):
        model.load()
