"""Every call that takes a path works through a file system of fsspec."""

import json
import os
import sys
import uuid

import fsspec
import pytest
import torch
from fsspec.implementations.dirfs import DirFileSystem

import tensorkeep
import tensorkeep.torch as tt
from fsspec_support import Connection, Objects, ReadOnly, added
from quantized_support import FIXTURES
from support import assert_same, run_python
from tensorkeep import SafetensorError

torch.manual_seed(0)
TENSORS = {
    "large": torch.randn(2500, 2000),
    "small": torch.randn(3, 4),
    "wide": torch.randn(8, 50_000),
    "empty": torch.zeros(0, 2),
}
SMALL = {"weight": torch.arange(4.0).reshape(2, 2)}


@pytest.fixture(params=["memory", "local", "dir", "objects", "connection"])
def folder(request, tmp_path):
    if request.param == "memory":
        yield f"memory://{(name := uuid.uuid4().hex)}"
        if fsspec.filesystem("memory").exists(name):
            fsspec.filesystem("memory").rm(name, recursive=True)
    elif request.param == "local":
        yield f"local://{tmp_path}/new [folder]"
    elif request.param == "dir":
        yield added(DirFileSystem(str(tmp_path), fsspec.filesystem("file")))
    else:
        yield added(Objects() if request.param == "objects" else Connection())


def names_in(folder):
    return tensorkeep._native.files_in(folder)


def test_a_file_is_saved_replaced_and_read_in_every_way(folder):
    url = f"{folder}/a b/model.safetensors"
    tt.save_file(SMALL, url)
    tt.save_file(TENSORS, url, {"note": "new"}, checksum=True)
    assert names_in(f"{folder}/a b") == ["model.safetensors"]
    assert_same(tt.load_file(url, verify=True), TENSORS)
    assert_same(tensorkeep.open(f"{folder}/a b", "pt").load(), TENSORS)
    assert_same(dict(tt.iterate_weights(url)), TENSORS)
    with tensorkeep.safe_open(url, "pt") as file:
        assert file.metadata()["note"] == "new"
        assert torch.equal(file.get_slice("wide")[:, 7:9], TENSORS["wide"][:, 7:9])
        assert_same({name: file.get_tensor(name) for name in file.keys()}, TENSORS)
    share = tt.load_rank(url, {"large": 1, "wide": 0}, rank=1, world_size=2)
    assert_same(share, TENSORS | {"large": TENSORS["large"][:, 1000:], "wide": TENSORS["wide"][4:]})


def test_fewer_shards_replace_more_and_convert_in_both_directions(folder, tmp_path):
    tt.save_sharded(TENSORS | SMALL, f"{folder}/model", max_shard_size=30)
    tt.save_sharded(TENSORS, f"{folder}/model", max_shard_size="10MB")
    index = "model.safetensors.index.json"
    shards = [os.path.basename(name) for name in tensorkeep.open(f"{folder}/model").files]
    assert names_in(f"{folder}/model") == sorted({*shards, index})
    tensorkeep.convert(f"{folder}/model", f"{folder}/half/", dtype="bfloat16")
    tensorkeep.convert(f"{folder}/half", tmp_path / "back.safetensors")
    halves = {name: each.bfloat16() for name, each in TENSORS.items()}
    assert_same(tt.load_file(tmp_path / "back.safetensors"), halves)


def test_a_quantized_model_keeps_its_config_and_is_cut_for_a_rank(folder):
    tensorkeep.convert(FIXTURES / "gptq-4", f"{folder}/gptq/")
    assert (
        tensorkeep.open(f"{folder}/gptq").config() == tensorkeep.open(FIXTURES / "gptq-4").config()
    )
    assert_same(
        tt.load_rank(f"{folder}/gptq", {"layer.weight": 0}, 1, 2),
        tt.load_rank(FIXTURES / "gptq-4", {"layer.weight": 0}, 1, 2),
    )


def test_modules_streams_states_and_pickles(folder):
    saved, loaded = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    tt.save_model(saved, f"{folder}/module.safetensors")
    tt.load_model(loaded, f"{folder}/module.safetensors")
    assert_same(loaded.state_dict(), saved.state_dict())

    with tensorkeep.Writer(f"{folder}/streamed", {"weight": ("float32", [2, 2])}) as writer:
        writer.write("weight", SMALL["weight"])
    assert_same(tt.load_file(f"{folder}/streamed"), SMALL)

    tt.save_state({"step": 1}, f"{folder}/state", blocking=False)
    tt.save_state({"step": 2, **SMALL}, f"{folder}/state", blocking=False)
    assert tt.load_state(f"{folder}/state")["step"] == 2

    tensorkeep.convert(f"{folder}/streamed", f"{folder}/inner/pytorch_model.bin", to_torch=True)
    assert_same(tensorkeep.open(f"{folder}/inner", "pt").load(), SMALL)


def test_scan_walks_subfolders():
    url = added(Objects({"bucket/a/b/evil.pkl": b"cos\nsystem\n(S'true'\ntR."}))
    assert "os.system" in str(tensorkeep.scan(url))


def test_a_file_may_stand_directly_after_the_scheme():
    name = uuid.uuid4().hex
    tt.save_file(SMALL, f"memory://{name}.safetensors")
    tensorkeep.convert(f"memory://{name}.safetensors", f"memory://{name}-2.safetensors")
    assert fsspec.filesystem("memory").isfile(f"{name}-2.safetensors")
    assert_same(tensorkeep.open(f"memory://{name}-2.safetensors", "pt").load(), SMALL)


def test_links_in_a_folder_are_followed(tmp_path):
    tt.save_file(SMALL, tmp_path / "blob")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.safetensors").symlink_to("../blob")
    assert_same(tensorkeep.open(f"local://{tmp_path}/snapshot", "pt").load(), SMALL)


def test_a_missing_file_is_named(folder):
    with pytest.raises(SafetensorError, match=r"/absent\.safetensors: .*no such file"):
        tt.load_file(f"{folder}/absent.safetensors")


def test_a_file_system_that_cannot_be_written_says_so_at_once():
    url = added(ReadOnly({"bucket/m": tt.save(SMALL)}))
    assert_same(tt.load_file(f"{url}/m"), SMALL)
    with pytest.raises(SafetensorError, match="can be written to"):
        tt.save_state(SMALL, f"{url}/state", blocking=False)


def test_a_small_file_takes_one_read_and_near_rows_share_one():
    fs = Objects({"bucket/small": tt.save(SMALL), "bucket/large": tt.save(TENSORS)})
    url = added(fs)
    assert_same(tt.load_file(f"{url}/small"), SMALL)
    assert fs.count("read") == 1
    with tensorkeep.safe_open(f"{url}/large", "pt") as file:
        fs.calls.clear()
        assert torch.equal(file.get_slice("large")[100:200, :9], TENSORS["large"][100:200, :9])
    assert fs.count("read") == 1


def test_an_added_store_replaces_that_of_s3():
    code = """
        import fsspec, numpy, tensorkeep.numpy
        tensorkeep.add_store("S3", memory := fsspec.filesystem("memory"))
        tensorkeep.numpy.save_file({"w": numpy.ones(2)}, "s3://bucket/m")
        assert memory.find("/") == ["/bucket/m"]
        assert tensorkeep.numpy.load_file("s3://bucket/m")["w"].sum() == 2
    """
    run_python(code)


def test_add_store_refuses_what_it_cannot_serve(tmp_path):
    with pytest.raises(TypeError, match="file system of fsspec"):
        tensorkeep.add_store("mine", "memory")
    with pytest.raises(SafetensorError, match="cannot be a scheme"):
        tensorkeep.add_store("mine://", Objects())
    cache = fsspec.filesystem("simplecache", fs=Objects(), cache_storage=str(tmp_path))
    with pytest.raises(ValueError, match="old copy"):
        tensorkeep.add_store("mine", cache)


def test_fsspec_is_imported_only_for_its_urls_and_is_named_if_it_is_missing():
    code = """
        import sys, pytest, tensorkeep, tensorkeep.numpy
        tensorkeep.add_store
        assert "fsspec" not in sys.modules
        sys.modules["fsspec"] = None
        with pytest.raises(tensorkeep.SafetensorError, match="pip install fsspec adlfs"):
            tensorkeep.open("az://container/model")
    """
    run_python(code)


@pytest.mark.parametrize(("scheme", "package"), [("gcs", "gcsfs"), ("abfss", "adlfs")])
def test_a_missing_package_is_named(scheme, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, scheme, raising=False)
    with pytest.raises(SafetensorError, match=f"{scheme}:// needs the package {package}"):
        tensorkeep.open(f"{scheme}://bucket/model")


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("simplecache::memory://me:hunter2@a/m", "chained"),
        ("zip://m.safetensors::memory://me:hunter2@a/a.zip", "chained"),
        ("memory://a/m?sig=hunter2", "cannot have a query"),
    ],
)
def test_chains_and_queries_are_refused(url, fault):
    with pytest.raises(SafetensorError, match=fault) as caught:
        tensorkeep.open(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "name",
    [
        "trap://host/m",
        "simplecache::trap://host/m",
        "inner/m::trap://host/m",
        "./trap://host/m",
        "m::trap",
        "m?endpoint=trap",
        "../other/m",
        "..\\other\\m",
    ],
)
@pytest.mark.parametrize("index", ["model.safetensors.index.json", "tensorkeep.pieces.json"])
def test_a_name_in_a_model_never_reaches_another_file_system_or_folder(name, index):
    made = []

    class Trap(ReadOnly):
        def __init__(self, *arguments, **options):
            made.append(options)

    fsspec.register_implementation("trap", Trap, clobber=True)
    listing = {"weight_map": {"weight": name}, "version": 1, "id": "a", "files": [name]}
    fs = Objects({f"bucket/model/{index}": json.dumps(listing | {"tensors": {}}).encode()})
    fs.files["bucket/other/m"] = tt.save(SMALL)
    with pytest.raises(
        SafetensorError, match=r"inside its folder|chained|query|backslash|is missing"
    ):
        tensorkeep.open(f"{added(fs)}/model")
    assert not made
    assert all(call[1].startswith("bucket/model") and ".." not in call[1] for call in fs.calls)


def test_an_adapters_config_does_not_choose_its_base(tmp_path):
    base = Objects()
    config = {"peft_type": "LORA", "r": 1, "base_model_name_or_path": f"{added(base)}/base"}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    start = "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {
        f"{start}.lora_A.weight": torch.ones(1, 2),
        f"{start}.lora_B.weight": torch.ones(2, 1),
    }
    tt.save_file(factors, tmp_path / "adapter_model.safetensors")
    with pytest.raises(SafetensorError, match="--base"):
        tensorkeep.convert(tmp_path, tmp_path / "lora.gguf")
    assert not base.calls


def test_a_name_that_the_file_system_would_shorten_is_refused():
    class Parsing(Objects):
        @classmethod
        def _strip_protocol(cls, path):
            return path.partition("#")[0]

    with pytest.raises(SafetensorError, match="another file"):
        tt.load_file(f"{added(Parsing({'bucket/m': tt.save(SMALL)}))}/m#2")
