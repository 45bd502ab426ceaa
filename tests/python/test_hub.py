"""The Hugging Face Hub: a loopback stand-in, and the real one where it answers."""

import json

import pytest
import safetensors.torch
import torch

import tensorkeep
from quantized_support import hub_folder, tiny_model
from remote_support import Hub, Web, isolate
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, save_sharded

OLD, NEW = "a" * 40, "b" * 40
TENSORS = {f"w{at}": torch.full((4, 4), float(at)) for at in range(3)}
FILE = "hf://owner/name/one.safetensors"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        server.files[f"{OLD}/one.safetensors"] = safetensors.torch.save(TENSORS)
        yield server


def test_all_shards_come_from_the_commit_that_was_resolved(hub, tmp_path):
    for commit, sign in ((OLD, 1), (NEW, -1)):
        save_sharded(
            {k: sign * v for k, v in TENSORS.items()}, tmp_path / commit, max_shard_size=64
        )
        hub.add_folder(f"{commit}/unet", tmp_path / commit)
    hub.fault = lambda request: "/revision/" not in request.path and hub.revisions.update(main=NEW)
    tensorkeep.convert("hf://owner/name/unet", tmp_path / "out")
    assert_same(tensorkeep.open(tmp_path / "out", "pt").load(), TENSORS)
    assert sum("/revision/" in each.path for each in hub.log) == 1
    hub.revisions["refs/pr/1"] = hub.revisions["a/b"] = OLD
    for revision in (OLD, "refs/pr/1", "a%2Fb"):
        assert_same(tensorkeep.open(f"hf://owner/name@{revision}/unet/", "pt").load(), TENSORS)


def test_a_repository_of_pickles_becomes_a_folder_to_upload(hub, tmp_path):
    folder = tmp_path / "repository"
    folder.mkdir()
    torch.save(TENSORS, folder / "pytorch_model.bin")
    for name in ("README.md", "config.json", "tokenizer.json", "tf_model.h5"):
        (folder / name).write_text("{}")
    hub.files.clear()
    hub.add_folder(OLD, folder)
    assert run_cli("convert", "hf://owner/name", f"{tmp_path}/out/").returncode == 0
    names = sorted(each.name for each in (tmp_path / "out").iterdir())
    assert names == ["README.md", "config.json", "model.safetensors", "tokenizer.json"]
    assert_same(safetensors.torch.load_file(tmp_path / "out/model.safetensors"), TENSORS)


def test_the_token_goes_to_the_hub_alone(hub, monkeypatch, tmp_path):
    (tmp_path / ".cache/huggingface").mkdir(parents=True)
    (tmp_path / ".cache/huggingface/token").write_text("hf_stored\r\n")
    with Web() as store:
        store.files["blob"] = hub.files[f"{OLD}/one.safetensors"]
        hub.fault = lambda request: (
            "/resolve/" in request.path
            and request.reply(302, headers={"Location": f"{store.url}/blob"})
        )
        assert_same(load_file(FILE), TENSORS)
        monkeypatch.setenv("HF_TOKEN", "hf_given")
        load_file(FILE)
    tokens = [each.headers["Authorization"] for each in hub.log]
    assert tokens == 2 * ["Bearer hf_stored"] + 2 * ["Bearer hf_given"]
    assert [each.headers["Authorization"] for each in store.log] == [None, None]


def test_the_cache_is_used_and_is_all_there_is_offline(hub, monkeypatch, tmp_path):
    cache = tmp_path / "home/hub/models--owner--name"
    save_sharded(TENSORS, cache / "snapshots" / OLD)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(OLD)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    assert_same(load_file("hf://owner/name/model.safetensors"), TENSORS)
    assert [each.path for each in hub.log] == ["/api/models/owner/name/revision/main"]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_same(tensorkeep.open("hf://owner/name", "pt").load(), TENSORS)
    for missing in (FILE, "hf://owner/name@v2"):
        with pytest.raises(SafetensorError, match="not in the Hub's cache"):
            tensorkeep.open(missing)
    assert len(hub.log) == 1


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("hf://owner/other", "no such repository, or it is private.*HF_TOKEN"),
        ("hf://owner/name@v2", "no such revision"),
        ("hf://owner/name/two.safetensors", "no such file"),
        ("hf://owner/name/gated.safetensors", "is gated. Ask for access at http.*/owner/name"),
        ("hf://gpt2", "write it as hf://owner/name"),
        ("hf://owner/name/../other/a.bin", "write it as hf://owner/name"),
    ],
)
def test_a_refusal_says_what_to_do(hub, url, message):
    gate = {"X-Error-Code": "GatedRepo"}
    hub.fault = lambda request: "gated" in request.name and request.reply(403, headers=gate)
    with pytest.raises(SafetensorError, match=message):
        tensorkeep.open(url)


def test_a_listing_cannot_name_a_file_outside_the_output(hub, tmp_path):
    listing = [{"type": "file", "path": name} for name in ("one.safetensors", "../stray", "a/b")]
    hub.fault = lambda request: "/tree/" in request.path and request.reply(200, json.dumps(listing))
    assert tensorkeep.convert("hf://owner/name", tmp_path / "out").copied == []


def test_the_real_hub_gives_the_tensors_that_its_client_downloads(monkeypatch, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    expected = safetensors.torch.load_file(hub_folder(name) / "model.safetensors")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    model = tensorkeep.open(f"hf://{name}", "pt")
    assert model.files[0].startswith("hf://")
    assert_same(model.load(), expected)


def test_a_ranks_plan_and_weights_are_of_one_commit(hub, tmp_path):
    tiny_model(tmp_path / "llama")
    hub.add_folder(OLD, tmp_path / "llama")
    share = tensorkeep.torch.load_rank("hf://owner/name", None, 1, 2)
    assert_same(share, tensorkeep.torch.load_rank(tmp_path / "llama", None, 1, 2))
    assert sum("/revision/" in each.path for each in hub.log) == 1
