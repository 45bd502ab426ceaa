"""What a save makes of an edited model: onto its source, with checksums, and as GGUF."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
import tensorkeep.torch
from model_support import config_of, convert, left_alone, metadata_of, write_folder
from quantized_support import tiny_model, train_bpe
from support import assert_same, run_cli
from tensorkeep import SafetensorError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LAYERS = {f"layers.{number}.weight": torch.full((2,), float(number)) for number in range(3)}
CONFIG = {"num_hidden_layers": 3}
CHECKSUMS = "tensorkeep.checksums.v1"


@pytest.fixture
def source(tmp_path):
    return write_folder(tmp_path / "source", LAYERS, CONFIG)


def shorter(model):
    return model.select(exclude="layers.2.*")


def assert_as_written(folder):
    assert_same(load_file(folder / "model.safetensors"), LAYERS)
    assert config_of(folder) == CONFIG


@pytest.mark.parametrize("target", ["", "model.safetensors"])
@pytest.mark.parametrize("opened", ["", "model.safetensors"])
def test_a_second_save_onto_the_source_puts_its_config_back(opened, target, source):
    model = tensorkeep.open(source / opened)
    shorter(model).save(source / target, force=True)
    assert config_of(source) == {"num_hidden_layers": 2}
    report = model.save(source / target, force=True)
    assert_as_written(source)
    assert [note.name for note in report.changed] == ["config.json"]


def test_a_second_save_puts_back_any_file_that_the_first_changed(source):
    (source / "params.json").write_text('{"dim": 2}')
    model = tensorkeep.open(source)
    model.with_config({"dim": 3}, file="params.json").save(source, force=True)
    model.save(source, force=True)
    assert config_of(source, "params.json") == {"dim": 2}


def test_a_config_that_is_read_after_its_file_was_replaced_is_a_warning(source, tmp_path):
    model = tensorkeep.open(source / "model.safetensors")
    shorter(tensorkeep.open(source)).save(source, force=True)
    with pytest.warns(UserWarning, match="may describe the new weights"):
        model.save(f"{tmp_path}/backup/")


@pytest.mark.parametrize("opened", ["", "model.safetensors"])
def test_a_model_keeps_the_config_that_it_was_opened_with(opened, source, tmp_path):
    model = tensorkeep.open(source / opened)
    if opened:
        model = model.select("*")
    assert run_cli("convert", source, source, "--exclude", "layers.2.*", "--force").returncode == 0
    model.save(f"{tmp_path}/backup/")
    assert_as_written(tmp_path / "backup")


def test_a_pipeline_keeps_the_configs_of_its_components(tmp_path):
    write_folder(tmp_path / "unet", LAYERS, CONFIG)
    (tmp_path / "model_index.json").write_text(json.dumps({"unet": ["transformers", "Model"]}))
    model = tensorkeep.open(tmp_path)
    tensorkeep.open(tmp_path).select(exclude="*.2.*").save(tmp_path, force=True)
    model.select(root="unet").save(tmp_path / "unet", force=True)
    assert_as_written(tmp_path / "unet")


@pytest.mark.parametrize("target", ["", "model.safetensors"])
def test_weights_that_stay_under_a_new_config_are_named(target, source):
    torch.save(LAYERS, source / "pytorch_model.bin")
    torch.save({}, source / "optimizer.pt")
    save_file(LAYERS, source / "model.fp16.safetensors")
    tensorkeep.open(source).cast("float16").save(source / target, force=True)
    names = r"beside it: 'model\.fp16\.safetensors', 'pytorch_model\.bin'\. "
    with pytest.warns(UserWarning, match=names):
        shorter(tensorkeep.open(source)).save(source / target, force=True)


def test_shards_that_are_replaced_are_not_named(source):
    tensorkeep.open(source).save(source, force=True, max_shard_size=8)
    assert not shorter(tensorkeep.open(source)).save(source, force=True).left_alone


@pytest.mark.parametrize("target", ["", "model.safetensors"])
def test_an_adapter_config_in_the_output_is_a_warning(target, source, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "adapter_config.json").write_text("{}")
    assert left_alone(convert(source, out / target)) == {"adapter_config.json"}


def test_an_edit_never_gives_unverified_bytes_new_checksums(path, tmp_path):
    out = tmp_path / "out.safetensors"
    tensorkeep.torch.save_file({"a": torch.ones(100)}, path, checksum=True)
    tensorkeep.open(path, verify=True).rename({"a": "b"}).save(out)
    assert run_cli("verify", out, "--require-checksums").returncode == 0

    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(SafetensorError, match="checksum"):
        tensorkeep.open(path, verify=True).rename({"a": "b"}).save(out, force=True)
    edited = tensorkeep.open(path).rename({"a": "b"})
    with pytest.warns(UserWarning, match="checksums were not verified"):
        edited.save(out, force=True)
    assert CHECKSUMS not in metadata_of(out)
    edited.save(out, force=True, checksum=True)
    assert CHECKSUMS in metadata_of(out)


def test_unverified_shards_get_no_checksums(source, tmp_path):
    convert(source, tmp_path / "shards", checksum=True, max_shard_size=8)
    with pytest.warns(UserWarning, match="checksums were not verified"):
        tensorkeep.open(tmp_path / "shards").save(tmp_path / "out")
    assert CHECKSUMS not in metadata_of(tmp_path / "out/model.safetensors")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = tiny_model(folder := tmp_path_factory.mktemp("gguf") / "llama")
    # Norms of 1 would survive a cast.
    torch.nn.init.normal_(model.model.norm.weight)
    model.float().save_pretrained(folder)
    train_bpe(folder)
    convert(folder, folder.with_suffix(".gguf"), quantize="Q8_0")
    return folder


@pytest.fixture(params=["opened", "quantized"])
def q8(request, llama):
    if request.param == "opened":
        return tensorkeep.open(llama.with_suffix(".gguf"), "pt")
    return tensorkeep.open(llama, "pt").quantize("Q8_0")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_cast_gguf_model_is_what_convert_writes(dtype, q8, llama, tmp_path):
    convert(llama.with_suffix(".gguf"), tmp_path / "converted.gguf", dtype=dtype)
    q8.cast(dtype).save(tmp_path / "cast.gguf")
    found, expected = (tensorkeep.open(tmp_path / f"{n}.gguf", "pt") for n in ("cast", "converted"))
    assert found["output_norm.weight"].dtype == "F32"
    assert_same(found.load(), expected.load())
    assert found.metadata() == expected.metadata()


def test_a_cast_gguf_model_has_cast_norms_as_safetensors(llama, path):
    tensorkeep.open(llama.with_suffix(".gguf")).cast("float16").save(path)
    assert {each.dtype for each in load_file(path).values()} == {torch.float16}


def test_a_dequantized_gguf_model_loses_its_file_type(q8, tmp_path):
    q8.dequantize().save(tmp_path / "out.gguf")
    assert "general.file_type" not in tensorkeep.open(tmp_path / "out.gguf").metadata()


def test_a_gguf_model_that_loses_a_layer_is_a_warning(q8, tmp_path):
    with pytest.warns(UserWarning, match="block_count: it is 2, and the model has 1 layers"):
        q8.select(exclude="blk.1.*").save(tmp_path / "out.gguf")


@pytest.mark.parametrize(
    ("name", "edit", "warning"),
    [
        ("token_embd.weight", lambda old: tensorkeep.concatenate([old, old]), "tokenizer has"),
        ("blk.0.ffn_up.weight", lambda old: old.slice[:32], "describe the old shapes"),
        ("output_norm.weight", lambda old: old.cast("float16"), "needs norms and biases in F32"),
    ],
)
def test_a_tensor_that_llama_cpp_would_refuse_is_a_warning(name, edit, warning, q8, tmp_path):
    with pytest.warns(UserWarning, match=f"{name}: .*{warning}"):
        q8.with_tensors({name: edit(q8[name])}).save(tmp_path / "out.gguf")


def test_a_gguf_model_keeps_its_keys_when_its_file_is_replaced(llama, tmp_path):
    model = tensorkeep.open(file := shutil.copy(llama.with_suffix(".gguf"), tmp_path))
    model.select(exclude="blk.1.*").save(file, force=True, metadata={"llama.block_count": "1"})
    model.save(file, force=True)
    assert tensorkeep.open(file).metadata()["llama.block_count"] == "2"
