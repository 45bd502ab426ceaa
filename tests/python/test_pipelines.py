"""Whole folders: Diffusers pipelines, variants, and the modules of Sentence Transformers."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import tensorkeep
from model_support import config_of, convert, left_alone, metadata_of, write_folder
from quantized_support import tiny_model, train_bpe
from remote_support import S3, Web, isolate, use_s3
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_model, load_rank

COMPONENTS = ["text_encoder", "unet", "vae"]


def tiny_pipeline():
    import diffusers
    import transformers

    torch.manual_seed(0)
    sizes = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        cross_attention_dim=16,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        **sizes,
    )
    text = transformers.CLIPTextConfig(
        vocab_size=8, hidden_size=16, intermediate_size=16, num_hidden_layers=1
    )
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "a"]
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**sizes),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(dict(map(reversed, enumerate(words))), []),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def state_of(pipeline):
    return {
        f"{name}.{key}": each
        for name in COMPONENTS
        for key, each in getattr(pipeline, name).state_dict().items()
    }


def loaded(folder, **given):
    from diffusers import DiffusionPipeline

    return DiffusionPipeline.from_pretrained(
        folder, use_safetensors=True, dtype=torch.float32, **given
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A pipeline with pickles as its main weights, and a variant of its UNet."""
    folder, pipeline = tmp_path_factory.mktemp("pipeline"), tiny_pipeline()
    pipeline.save_pretrained(folder, safe_serialization=False)
    state = {name: each.clone() for name, each in state_of(pipeline).items()}
    pipeline.unet.half().save_pretrained(folder / "unet", variant="fp16", max_shard_size="20KB")
    return folder, state


def test_a_pipeline_converts_to_one_that_diffusers_loads(saved, tmp_path):
    folder, state = saved
    options = ("--dtype", "f16", "--dtype-for", "vae=f32", "--max-shard-size", "20KB")
    done = run_cli("convert", folder, tmp_path / "out", *options)
    assert (done.returncode, done.stderr) == (0, "")
    expected = {k: v if k.startswith("vae.") else v.half() for k, v in state.items()}
    assert_same(tensorkeep.open(tmp_path / "out", "pt").load(), expected)
    assert_same(state_of(loaded(tmp_path / "out")), {k: v.float() for k, v in expected.items()})
    assert config_of(tmp_path / "out/text_encoder")["dtype"] == "float16"
    assert (tmp_path / "out/unet/diffusion_pytorch_model.safetensors.index.json").exists()


def test_every_command_takes_a_pipeline(saved, tmp_path):
    folder, state = saved
    convert(folder, out := tmp_path / "out", checksum=True)
    assert json.loads(run_cli("inspect", out, "--json").stdout)["components"] == COMPONENTS
    assert "checksums match" in run_cli("verify", out).stdout
    assert len({line.split()[0] for line in run_cli("hash", folder, out).stdout.splitlines()}) == 1
    for command in (("diff", folder, out), ("scan", folder), ("inspect", out, "--stats")):
        assert run_cli(*command).returncode == 0, command

    assert run_cli("metadata", out, "--set", "by=me", "--set", "vae.kind=kl").returncode == 0
    assert run_cli("metadata", out, "--get", "vae.kind").stdout == "kl\n"
    files = [out / name / "diffusion_pytorch_model.safetensors" for name in ("unet", "vae")]
    assert [(each["by"], each.get("kind")) for each in map(metadata_of, files)] == [
        ("me", None),
        ("me", "kl"),
    ]

    plan = {"unet.conv_in.weight": 0}
    assert torch.equal(
        load_rank(out, plan, 1, 2)["unet.conv_in.weight"], state["unet.conv_in.weight"][4:]
    )
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    done = run_cli("split", out, tmp_path / "ranks", "--tp", 2, "--plan", tmp_path / "plan.json")
    assert done.returncode == 0, done.stderr
    assert not convert(tmp_path / "ranks", tmp_path / "joined", metadata={"unet.kind": "u"}).skipped
    assert_same(state_of(loaded(tmp_path / "joined")), state)
    files = [tmp_path / "joined" / file.relative_to(out) for file in files]
    assert [metadata_of(file)["kind"] for file in files] == ["u", "kl"]
    assert "unet.kind" not in metadata_of(files[1])


def test_a_variant_is_taken_only_on_request(saved, tmp_path):
    folder, state = saved
    report = convert(folder, tmp_path / "out", variant="fp16")
    assert left_alone(report) == {"text_encoder", "vae"}
    expected = {k: v.half() if k.startswith("unet.") else v for k, v in state.items()}
    assert_same(tensorkeep.open(tmp_path / "out", "pt").load(), expected)
    assert run_cli("diff", folder, tmp_path / "out", "--variant", "fp16").returncode == 0
    assert run_cli("diff", folder, tmp_path / "out").returncode == 1

    unet = tiny_pipeline().unet
    load_model(unet, folder / "unet", variant="fp16")
    assert torch.equal(unet.conv_in.weight, expected["unet.conv_in.weight"].float())
    for place in (folder, folder / "unet", folder / "unet/diffusion_pytorch_model.bin"):
        with pytest.raises(SafetensorError, match="variant 'bf16'"):
            tensorkeep.open(place, variant="bf16")
    with pytest.raises(SafetensorError, match="would replace the main weights"):
        convert(folder / "unet", folder / "unet", variant="fp16", force=True)


def test_one_component_becomes_a_model_of_its_own(saved, tmp_path):
    from diffusers import AutoencoderKL

    folder, state = saved
    assert not convert(folder, tmp_path / "out", root="vae").left_alone
    got = AutoencoderKL.from_pretrained(tmp_path / "out", use_safetensors=True).state_dict()
    assert_same(dict(got), {k[4:]: v for k, v in state.items() if k.startswith("vae.")})


def test_a_component_that_is_left_out_leaves_the_index(saved, tmp_path):
    report = convert(saved[0], tmp_path / "out", exclude="text_encoder.*")
    assert left_alone(report) == {"text_encoder"}
    assert config_of(tmp_path / "out", "model_index.json")["text_encoder"] == [None, None]
    assert not (tmp_path / "out/text_encoder").exists()
    assert loaded(tmp_path / "out", text_encoder=None).vae is not None


def test_a_tensor_cannot_leave_its_component(saved, tmp_path):
    with pytest.raises(SafetensorError, match="belongs to no component"):
        convert(saved[0], tmp_path / "out", rename={"^vae.": "codec."})
    convert(saved[0], tmp_path / "out.safetensors", rename={"^vae.": "codec."})
    assert len(load_file(tmp_path / "out.safetensors")) == len(saved[1])


def test_a_damaged_component_leaves_no_output_and_a_missing_one_is_named(saved, tmp_path):
    convert(saved[0], folder := tmp_path / "in", checksum=True)
    last = folder / "vae/diffusion_pytorch_model.safetensors"
    last.write_bytes(last.read_bytes()[:-1] + b"\x01")
    with pytest.raises(SafetensorError, match="vae"):
        convert(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    last.unlink()
    assert "vae: the pipeline lists this component" in run_cli("inspect", folder).stderr
    assert run_cli("verify", folder).returncode != 0


def test_a_pipeline_is_replaced_and_converts_in_place(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "in")
    convert(folder, folder, force=True)
    convert(folder, tmp_path / "out", dtype="float16")
    with pytest.raises(SafetensorError, match="exists"):
        convert(folder, tmp_path / "out")
    convert(folder, tmp_path / "out", force=True)
    for place in (folder, tmp_path / "out"):
        assert_same(state_of(loaded(place)), saved[1])
    assert not list(tmp_path.rglob("*.replaced"))


def test_a_pipeline_travels_by_http_and_s3(saved, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with Web() as web, S3() as s3:
        use_s3(s3, monkeypatch)
        web.add_folder("p", saved[0])
        convert(f"{web.url}/p/", "s3://bucket/p/")
        convert("s3://bucket/p", tmp_path / "out")
    assert_same(state_of(loaded(tmp_path / "out")), saved[1])


def test_a_language_model_in_a_pipeline_is_quantized_and_decoded(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "in")
    shutil.rmtree(folder / "text_encoder")
    original = tiny_model(folder / "text_encoder").state_dict()
    assert left_alone(convert(folder, tmp_path / "nf4", quantize="nf4")) == {"unet", "vae"}
    assert (
        "lm_head"
        in config_of(tmp_path / "nf4/text_encoder")["quantization_config"]["llm_int8_skip_modules"]
    )
    convert(tmp_path / "nf4", tmp_path / "back", dequantize=True)
    assert "quantization_config" not in config_of(tmp_path / "back/text_encoder")
    for name, each in load_file(tmp_path / "back/text_encoder/model.safetensors").items():
        assert (each - original[name]).norm() < 0.11 * each.norm()


@pytest.mark.parametrize("safe", [True, False])
def test_sentence_transformers_modules_are_carried(safe, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules
    from transformers import PreTrainedTokenizerFast

    tiny_model(base := tmp_path / "base").model.save_pretrained(base)
    PreTrainedTokenizerFast(tokenizer_object=train_bpe(base), pad_token="<pad>").save_pretrained(
        base
    )
    steps = [modules.Transformer(str(base)), modules.Pooling(64, "max"), modules.Dense(64, 8)]
    model = SentenceTransformer(modules=[*steps, modules.Normalize()])
    model.save(str(tmp_path / "in"), safe_serialization=safe, create_model_card=False)
    (tmp_path / "in/onnx").mkdir()

    report = convert(tmp_path / "in", tmp_path / "out", dtype="float64")
    assert list(report.skipped) == ["onnx"]
    assert (
        load_file(tmp_path / "out/2_Dense/model.safetensors")["linear.bias"].dtype == torch.float64
    )
    got = SentenceTransformer(str(tmp_path / "out")).encode("the licence")
    assert got == pytest.approx(model.encode("the licence"), abs=1e-5)


@pytest.fixture
def with_module(tmp_path):
    folder = write_folder(tmp_path / "in", {"a": torch.ones(2)}, {})
    (folder / "modules.json").write_text('[{"path": ""}, {"path": "2_Dense"}]')
    write_folder(folder / "2_Dense", {"b": torch.ones(2)}, {})
    return folder


def test_a_module_that_a_command_does_not_reach_is_named(with_module, path):
    for command in (["hash"], ["inspect"], ["diff", with_module]):
        assert "2_Dense" in run_cli(*command, with_module).stderr, command
    assert left_alone(convert(with_module, path)) == {"2_Dense"}
    assert left_alone(convert(with_module, with_module, dtype="float16", force=True)) == {"2_Dense"}


def test_verify_reads_the_modules(with_module):
    assert "and 1 module" in run_cli("verify", with_module).stdout
    file = with_module / "2_Dense/model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    done = run_cli("verify", with_module)
    assert (done.returncode != 0, "2_Dense" in done.stderr) == (True, True)


def test_a_routers_modules_travel_by_http(with_module, tmp_path, monkeypatch):
    (with_module / "modules.json").write_text('[{"path": ""}, {"path": "1_Router"}]')
    route = write_folder(with_module / "1_Router/query_0_Dense", {"c": torch.ones(2)}, {})
    (route.parent / "router_config.json").write_text('{"types": {"query_0_Dense": "Dense"}}')
    isolate(monkeypatch, tmp_path)
    with Web() as web:
        web.add_folder("m", with_module)
        convert(f"{web.url}/m/", out := tmp_path / "out")
    assert (out / "1_Router/router_config.json").exists()
    assert list(load_file(out / "1_Router/query_0_Dense/model.safetensors")) == ["c"]


def test_a_model_at_the_top_of_a_pipeline_is_reported(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "pipeline")
    plain = write_folder(tmp_path / "plain", {"a": torch.ones(2)})
    assert left_alone(convert(plain, folder)) == {"model_index.json"}
    assert "unet" in run_cli("hash", folder).stderr
