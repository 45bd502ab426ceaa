"""`tensorkeep merge`: its values against torch in F32, and what it says of all the rest."""

import json
import math
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from model_support import config_of, floats_of, metadata_of, write_folder
from quantized_support import FIXTURES, logits_of, tiny_model, train_bpe
from remote_support import Web, isolate
from support import CLI, MIB, entry, file_bytes, run_cli, run_python

# Empty, one value, less than a vector, and more than a tile with a ragged end.
SHAPES = {"empty": (0, 3), "scalar": (), "short": (5,), "long": (1201, 1901)}
EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def random_tensors(seed, dtype=torch.float32, shapes=SHAPES):
    generator = torch.Generator().manual_seed(seed)
    return {n: torch.randn(shape, generator=generator).to(dtype) for n, shape in shapes.items()}


def write_each(folder, models):
    paths = [folder / f"{name}.safetensors" for name in "abcde"[: len(models)]]
    for path, tensors in zip(paths, models, strict=True):
        save_file(tensors, path)
    return paths


def merge(inputs, output, *options):
    done = run_cli("merge", *inputs, "--output", output, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(inputs, output, *options, status=1):
    existed = output.exists()
    done = run_cli("merge", *inputs, "--output", output, *options)
    assert (done.returncode, output.exists()) == (status, existed), done.stderr
    return done.stderr


def notes(report, kind="left_alone"):
    return {each["name"]: each["reason"] for each in report[kind]}


def summed(models, weights, dtype=None):
    return {
        name: sum(
            weight * model[name].float() for model, weight in zip(models, weights, strict=True)
        ).to(dtype or first.dtype)
        for name, first in models[0].items()
    }


def assert_within_one_ulp(found, expected):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape), name
        ends = (torch.full_like(wanted, sign * math.inf) for sign in (-1, 1))
        below, above = (torch.nextafter(wanted, end) for end in ends)
        assert ((below <= found[name]) & (found[name] <= above)).all(), name


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.fixture
def pair(tmp_path):
    return write_each(tmp_path, [{"w": torch.full((4,), each)} for each in (1.0, 3.0)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("weights", [(0.5, 0.5), (1, 1, -1), (-0.25, 0.5, 0.125, 0.625)])
def test_a_weighted_sum_is_rounded_once(weights, dtype, tmp_path, out):
    models = [random_tensors(seed, dtype) for seed in range(len(weights))]
    report = merge(write_each(tmp_path, models), out, "--weights", ",".join(map(str, weights)))
    assert_within_one_ulp(load_file(out), summed(models, weights))
    assert (report["left_alone"], report["skipped"]) == ([], [])


def test_the_default_is_the_mean_and_a_cast_takes_it_unrounded(tmp_path, out):
    models = [random_tensors(seed, torch.bfloat16) for seed in range(3)]
    merge(write_each(tmp_path, models), out, "--dtype", "f32")
    assert_within_one_ulp(load_file(out), summed(models, [1 / 3] * 3, torch.float32))


def test_doubles_and_complex_numbers_keep_their_precision(tmp_path, out):
    models = [
        {"d": torch.tensor([1 + step * 2.0**-40], dtype=torch.float64), "c": torch.tensor([z])}
        for step, z in ((2, 1 + 2j), (4, 3 - 4j))
    ]
    merge(write_each(tmp_path, models), out, "--dtype", "f64")
    assert {name: each.item() for name, each in load_file(out).items()} == {
        "d": 1 + 3 * 2.0**-40,
        "c": 2 - 1j,
    }


def test_doubles_are_narrowed_only_to_the_dtype_of_the_result(tmp_path, out):
    doubles = torch.tensor([1 + 2.0**-40, 1e300], dtype=torch.float64)
    inputs = write_each(tmp_path, [{"w": torch.ones(2)}, {"w": doubles}])
    report = merge(inputs, out)
    assert "Choose a dtype" in notes(report)["w"]
    assert report["tensors"][0]["overflowed"] == 1
    assert not merge(inputs, out, "--force", "--dtype", "f64")["left_alone"]
    assert load_file(out)["w"].tolist() == [1 + 2.0**-41, 5e299]


def test_formats_dtypes_and_urls_can_be_mixed(tmp_path, out, monkeypatch):
    isolate(monkeypatch, tmp_path)
    dtypes = (torch.bfloat16, torch.float32, torch.float16)
    models = [random_tensors(seed, dtype) for seed, dtype in enumerate(dtypes)]
    first, _, third = write_each(tmp_path, models)
    transposed = models[1] | {"long": models[1]["long"].T.contiguous().T}
    torch.save(transposed | {"epoch": 3, "hook": shutil.rmtree}, tmp_path / "b.pt")
    with Web() as web:
        web.files["c.safetensors"] = third.read_bytes()
        report = merge([first, tmp_path / "b.pt", f"{web.url}/c.safetensors"], out)
    assert_within_one_ulp(load_file(out), summed(models, [1 / 3] * 3))
    assert "a wider one for 4 of the tensors" in "".join(notes(report).values())
    assert "b.pt" in notes(report, "skipped")["epoch"]
    assert (report["unsafe_imports"], len(report["inputs"])) == (["shutil.rmtree"], 3)


def test_a_quantized_input_is_decoded_and_its_config_follows(tmp_path):
    quantized = next(each for each in sorted(FIXTURES.iterdir()) if "gptq" in each.name)
    decoded = floats_of(quantized, dtype="float32")
    other = random_tensors(0, shapes={name: each.shape for name, each in decoded.items()})
    save_file(other, tmp_path / "b.safetensors")
    merge([quantized, tmp_path / "b.safetensors"], tmp_path / "out", "--dtype", "f32")
    assert_within_one_ulp(floats_of(tmp_path / "out"), summed([decoded, other], [0.5, 0.5]))
    assert "quantization_config" not in config_of(tmp_path / "out")


def slerp(start, end, share):
    cosine = torch.cosine_similarity(start.double().flatten(), end.double().flatten(), dim=0)
    if not 0 < abs(cosine) <= 0.9995:
        return (1 - share) * start.float() + share * end.float()
    angle = math.acos(cosine)
    near, far = (math.sin(part * angle) / math.sin(angle) for part in (1 - share, share))
    return near * start.float() + far * end.float()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_slerp_follows_the_arc_of_each_tensor_whatever_the_threads(dtype, tmp_path, out):
    a, b = (random_tensors(seed, dtype) for seed in range(2))
    b["long"] += a["long"]
    a |= {name: a["short"].clone() for name in ("parallel", "opposite", "zero")}
    b |= {"parallel": a["short"] * 2 + 0.01, "opposite": -a["short"], "zero": a["short"] * 0}
    inputs, options = write_each(tmp_path, [a, b]), ("--method", "slerp", "--weights", "0.75,0.25")
    merge(inputs, out, *options, "--threads", "1")
    assert_within_one_ulp(load_file(out), {n: slerp(a[n], b[n], 0.25).to(dtype) for n in a})
    merge(inputs, tmp_path / "again.safetensors", *options, "--threads", "5")
    assert (tmp_path / "again.safetensors").read_bytes() == out.read_bytes()


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (3, ()),
        (3, ("--weights", "1,1,-1")),
        (3, ("--weights", "1,0,0")),
        (2, ("--method", "slerp")),
    ],
)
def test_masks_and_frozen_weights_come_through_unchanged(count, options, tmp_path, out):
    lowest = torch.finfo(torch.float32).min
    shared = {"mask": torch.tensor([0, -math.inf, lowest]), "frozen": torch.randn(5000)}
    merge(write_each(tmp_path, [shared] * count), out, *options)
    assert all(torch.equal(each, shared[name]) for name, each in load_file(out).items())


def test_an_overflow_and_weights_that_scale_the_model_are_reported(tmp_path, out):
    models = [{"w": torch.tensor([60000, 1], dtype=torch.float16)}] * 2
    report = merge(write_each(tmp_path, models), out, "--weights", "1,1")
    assert load_file(out)["w"].tolist() == [math.inf, 2]
    assert report["tensors"][0]["overflowed"] == 1
    assert "add up to 2" in notes(report)["weights"]


def test_integers_and_scales_come_from_the_first_and_are_reported_if_they_differ(tmp_path, out):
    models = [
        {
            "ids": torch.arange(4, dtype=dtype),
            "steps": torch.tensor(step),
            "mask": torch.tensor([True, step > 1]),
            "attn.k_scale": torch.tensor(step / 2),
        }
        for step, dtype in ((1, torch.int64), (3, torch.int32))
    ]
    report = merge(write_each(tmp_path, models), out)
    assert all(torch.equal(each, models[0][name]) for name, each in load_file(out).items())
    assert notes(report).keys() == {"steps", "mask", "attn.k_scale"}
    assert all("b.safetensors" in reason for reason in notes(report).values())


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"model.up.weight": torch.ones(2)}, "nearest names are 'model.up.weight'"),
        ({"up.weight": torch.ones(2), "up.bias": torch.ones(2)}, "up.bias"),
        ({"up.weight": torch.ones(1, 2)}, "shape [1, 2] here and [2] in"),
        ({"up.weight": torch.ones(2, dtype=torch.int8)}, "I8 here and F32 in"),
    ],
)
def test_models_that_differ_are_not_merged(second, message, tmp_path, out):
    error = refusal(write_each(tmp_path, [{"up.weight": torch.ones(2)}, second]), out)
    assert message in error
    assert "a.safetensors" in error
    assert "b.safetensors" in error


def test_each_input_is_selected_from_and_renamed(tmp_path, out):
    models = [{"w": torch.ones(2)}, {"model.w": torch.zeros(2), "ema": torch.ones(1)}]
    merge(write_each(tmp_path, models), out, "--rename", "^model.=", "--exclude", "ema")
    assert load_file(out)["w"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, (), "at least 2 models"),
        (2, ("--weights", "1"), "one weight for each model"),
        (2, ("--weights", "1,nan"), "'nan' is not a finite number"),
        (2, ("--weights", "1,,2"), "'' is not a finite number"),
        (2, ("--weights", "0,0"), "not all 0"),
        (2, ("--weights", "1e300,-1e300"), "none beyond 1e+09"),
        (2, ("--weights", "1e38,-1e38"), "none beyond 1e+09"),
        (3, ("--method", "slerp"), "exactly 2 models"),
        (2, ("--method", "slerp", "--weights", "1,1"), "add up to 1"),
        (2, ("--method", "ties"), "ties"),
        (2, ("--adapter-scale", "2"), "--adapter"),
        (2, ("--adapter", "x", "--adapter-scale", "inf"), "'inf' is not a finite number"),
        (2, ("--adapter", "x", *["--adapter-scale", "1"] * 2), "2 scales for 1 adapter"),
    ],
)
def test_wrong_usage_is_refused_before_any_input_is_opened(count, options, message, out):
    assert message in refusal(["missing"] * count, out, *options, status=2)


def test_a_base_needs_a_gguf_output(pair, out):
    done = run_cli("convert", pair[0], out, "--base", pair[1])
    assert (done.returncode, out.exists()) == (1, False)
    assert "convert BASE OUT --adapter" in done.stderr


def write_tied(folder, way, value):
    """A model whose embedding is `value`. So is its head, but an "untied" one is ten more."""
    table = torch.full((4, 2), value)
    config = {"tie_word_embeddings": way != "untied"}
    stored, metadata = {
        "config": ({EMBED: table}, None),
        "alias": ({HEAD: table}, {EMBED: HEAD}),
        "copies": ({EMBED: table, HEAD: table.clone()}, None),
        "views": ({}, None),
        "untied": ({EMBED: table, HEAD: table + 10}, None),
    }[way]
    write_folder(folder, stored, config, metadata)
    if way == "views":
        (folder / "model.safetensors").unlink()
        torch.save({EMBED: table, HEAD: table}, folder / "pytorch_model.bin")
    return folder


WAYS = {"config": {EMBED}, "alias": {HEAD}, "copies": {EMBED, HEAD}, "views": {EMBED, HEAD}}


@pytest.mark.parametrize("second", WAYS)
@pytest.mark.parametrize("first", WAYS)
def test_a_tie_is_stored_as_the_first_model_stores_it(first, second, tmp_path):
    inputs = [write_tied(tmp_path / "a", first, 1.0), write_tied(tmp_path / "b", second, 3.0)]
    merge(inputs, tmp_path / "out")
    found = load_file(tmp_path / "out/model.safetensors")
    assert {n: each.unique().item() for n, each in found.items()} == dict.fromkeys(WAYS[first], 2)
    assert config_of(tmp_path / "out")["tie_word_embeddings"]


@pytest.mark.parametrize("options", [(), ("--tied", "drop")])
@pytest.mark.parametrize("ways", [*((each, "untied") for each in WAYS), ("untied", "config")])
def test_one_untied_model_unties_the_result(ways, options, tmp_path):
    inputs = [write_tied(tmp_path / way, way, 1.0) for way in ways]
    report = merge(inputs, tmp_path / "out", *options)
    found = load_file(tmp_path / "out/model.safetensors")
    assert {n: each.unique().item() for n, each in found.items()} == {EMBED: 1, HEAD: 6}
    assert not config_of(tmp_path / "out")["tie_word_embeddings"]
    assert not {EMBED, HEAD} & notes(report, "skipped").keys()


def test_tied_views_can_be_dropped(tmp_path, out):
    inputs = [write_tied(tmp_path / way, way, 1.0) for way in ("views", "copies")]
    merge(inputs, out, "--tied", "drop")
    assert (list(load_file(out)), metadata_of(out)[HEAD]) == ([EMBED], EMBED)


def test_an_untied_model_without_its_head_is_refused(tmp_path, out):
    headless = write_folder(
        tmp_path / "b", {EMBED: torch.ones(4, 2)}, {"tie_word_embeddings": False}
    )
    assert HEAD in refusal([write_tied(tmp_path / "a", "untied", 1.0), headless], out)


@pytest.mark.parametrize("name", [HEAD, "decoder.embed_tokens.weight"])
def test_without_a_config_a_tie_needs_equal_tensors(name, tmp_path, out):
    table = torch.ones(4, 2)
    # It is not the config of these files.
    (tmp_path / "config.json").write_text('{"tie_word_embeddings": true}')
    tied, untied, lacking = write_each(
        tmp_path,
        [{EMBED: table, name: table.clone()}, {EMBED: table, name: 2 * table}, {EMBED: 3 * table}],
    )
    for inputs in ([untied, lacking], [lacking, untied], [tied, untied, lacking]):
        assert f"has this tensor and {lacking} does not" in refusal(inputs, out)
    merge([tied, lacking], out)
    assert load_file(out)[name].unique().item() == 2


def test_a_text_config_says_whether_a_head_is_tied(tmp_path, out):
    config = {"text_config": {"tie_word_embeddings": False}}
    headless = write_folder(tmp_path / "b", {EMBED: torch.ones(4, 2)}, config)
    assert HEAD in refusal([write_tied(tmp_path / "a", "views", 1.0), headless], out)


def test_an_encoder_decoder_keeps_the_tie_that_scales_its_output(tmp_path):
    config = {"is_encoder_decoder": True, "tie_word_embeddings": True}
    table = torch.ones(4, 2)
    a = write_folder(tmp_path / "a", {"shared.weight": table}, config)
    b = write_folder(tmp_path / "b", {"shared.weight": table, HEAD: 3 * table}, config)
    report = merge([a, b], tmp_path / "out")
    assert config_of(tmp_path / "out") == config
    assert "still ties" in notes(report)["config.json"]
    assert load_file(tmp_path / "out/model.safetensors")[HEAD].unique().item() == 2


def test_files_and_metadata_that_differ_are_reported(tmp_path):
    inputs = []
    for index, name in enumerate("ab"):
        config = {"rope": {"theta": index}, "layers": 2, "transformers_version": name}
        metadata = {"author": name, "license": "mit", "modelspec.hash_sha256": name}
        inputs.append(write_folder(tmp_path / name, {"w": torch.ones(1)}, config, metadata))
        (inputs[-1] / "tokenizer.model").write_text(name)
        (inputs[-1] / "generation_config.json").write_text(json.dumps({"a": 1}, indent=index))
    (inputs[1] / "chat_template.jinja").write_text("")
    report = merge(inputs, tmp_path / "out")
    assert notes(report).keys() == {"config.json", "tokenizer.model"}
    assert notes(report)["config.json"].endswith("differs in 'rope.theta'")
    skipped = notes(report, "skipped")
    assert skipped.keys() == {"author", "modelspec.hash_sha256", "chat_template.jinja"}
    kept = {"author": "a", "license": "mit", "format": "pt"}
    assert metadata_of(tmp_path / "out/model.safetensors") == kept
    assert (tmp_path / "out/tokenizer.model").read_text() == "a"


@pytest.mark.parametrize("method", ["sum", "slerp"])
def test_any_inputs_checksums_are_verified_and_renewed(method, tmp_path, out):
    first, second = write_each(tmp_path, [random_tensors(seed) for seed in range(2)])
    tensorkeep.convert(second, second, checksum=True, force=True)
    merge([first, second], out, "--method", method)
    assert run_cli("verify", out, "--require-checksums").returncode == 0
    data = bytearray(second.read_bytes())
    data[len(data) // 2] ^= 1
    second.write_bytes(data)
    error = refusal([first, second], tmp_path / "bad.safetensors", "--method", method)
    assert ("b.safetensors" in error, "long" in error, "checksum" in error) == (True,) * 3


def test_adapters_as_inputs_get_a_warning(tmp_path, out):
    models = [{"q.lora_A.weight": torch.ones(1, 2), "q.lora_B.weight": torch.ones(2, 1)}] * 2
    assert "--adapter-scale" in notes(merge(write_each(tmp_path, models), out))["q.lora_A.weight"]


def test_adapters_apply_to_the_result_each_with_its_scale(tmp_path, out):
    inputs = write_each(tmp_path, [{"q.weight": torch.full((2, 2), each)} for each in (1.0, 3.0)])
    factors = {"lora_A": torch.ones(1, 2), "lora_B": torch.ones(2, 1)}
    (lora := tmp_path / "lora").mkdir()
    tensors = {f"base_model.model.q.{name}.weight": each for name, each in factors.items()}
    save_file(tensors, lora / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["q"]}
    (lora / "adapter_config.json").write_text(json.dumps(config))
    twice = ("--adapter", lora) * 2
    merge(inputs, out, "--weights", "-1,1", *twice, "--adapter-scale", "-1", "--adapter-scale", "5")
    assert load_file(out)["q.weight"].unique().item() == 6
    # Only A gets the adapters, and one scale serves both.
    assert run_cli("diff", inputs[1], out, *twice, "--adapter-scale", "1.5").returncode == 0
    adapted = (inputs[1], *twice, "--adapter-scale", "1.5")
    assert run_cli("hash", *adapted).stdout.split()[0] == run_cli("hash", out).stdout.split()[0]
    (listed,) = json.loads(run_cli("inspect", *adapted, "--stats", "--json").stdout)["tensors"]
    assert listed["stats"]["mean"] == 6


def with_dense_module(folder, value):
    write_folder(folder, {"w": torch.full((2,), value)}, {})
    write_folder(folder / "2_Dense", {"linear.weight": torch.full((2, 2), 10 * value)}, {})
    modules = [{"path": "", "type": "Transformer"}, {"path": "2_Dense", "type": "Dense"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder


def test_modules_in_subfolders_are_merged_too(tmp_path):
    a, b = with_dense_module(tmp_path / "a", 1.0), with_dense_module(tmp_path / "b", 5.0)
    merge([a, b], tmp_path / "out", "--weights", "0.75,0.25", "--dtype", "f16")
    dense = load_file(tmp_path / "out/2_Dense/model.safetensors")["linear.weight"]
    assert (dense.unique().item(), dense.dtype) == (20, torch.float16)
    assert "in place" in refusal([a, b], a, "--force")
    assert "'2_Dense'" in refusal([a, b / "model.safetensors"], tmp_path / "lacking")
    assert "2_Dense" in notes(merge([b / "model.safetensors", a], tmp_path / "without"))


def test_pipelines_are_merged_component_by_component(tmp_path):
    weights = "diffusion_pytorch_model.safetensors"
    for name, value in (("a", 1.0), ("b", 3.0)):
        for factor, component in enumerate(("unet", "vae"), 1):
            (folder := tmp_path / name / component).mkdir(parents=True)
            (folder / "config.json").write_text(json.dumps({"shift": factor == 2 and name}))
            save_file({"conv.bias": torch.tensor([factor * value])}, folder / weights)
        index = {"unet": ["diffusers", "UNet2DModel"], "vae": ["diffusers", "AutoencoderKL"]}
        (tmp_path / name / "model_index.json").write_text(json.dumps(index))
    report = merge([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    found = [load_file(tmp_path / "out" / each / weights)["conv.bias"].item() for each in index]
    assert (found, list(notes(report))) == ([2, 4], ["vae/config.json"])


@pytest.fixture(scope="module")
def llamas(tmp_path_factory):
    """Two models, and their mean as torch computes it."""
    a, b, mean = (tmp_path_factory.mktemp("llamas") / name for name in ("a", "b", "mean"))
    tiny_model(a)
    train_bpe(a)
    first = load_file(a / "model.safetensors")
    noise = random_tensors(0, shapes={name: each.shape for name, each in first.items()})
    second = {name: each + noise[name] / 50 for name, each in first.items()}
    for folder, tensors in ((b, second), (mean, summed([first, second], [0.5, 0.5]))):
        shutil.copytree(a, folder)
        write_folder(folder, tensors, metadata={"format": "pt"})
    return a, b, mean


def test_split_plans_for_the_model_that_an_adapter_has_untied(tmp_path):
    head = tiny_model(base := tmp_path / "base", tie_word_embeddings=True).lm_head.weight
    factors = {"A": torch.ones(1, head.shape[1]), "B": torch.ones(head.shape[0], 1)}
    (lora := tmp_path / "lora").mkdir()
    tensors = {f"base_model.model.lm_head.lora_{n}.weight": each for n, each in factors.items()}
    save_file(tensors, lora / "adapter_model.safetensors")
    (lora / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 1, "lora_alpha": 1}')
    done = run_cli("split", base, tmp_path / "ranks", "--pp", "2", "--adapter", lora)
    assert done.returncode == 0, done.stderr
    last_stage = load_file(tmp_path / "ranks/rank-00001.safetensors")
    assert torch.equal(last_stage[HEAD], head + 1)
    assert EMBED not in last_stage


def test_transformers_loads_the_result(llamas, tmp_path):
    merge(llamas[:2], tmp_path / "out", "--max-shard-size", "300KB")
    assert torch.equal(logits_of(tmp_path / "out"), logits_of(llamas[2]))


@pytest.mark.parametrize(("name", "scheme"), [("out.gguf", "Q8_0"), ("out", "fp8")])
def test_the_result_is_quantized_in_the_same_pass(name, scheme, llamas, tmp_path):
    assert merge(llamas[:2], tmp_path / name, "--quantize", scheme)["quantized"]
    tensorkeep.convert(llamas[2], tmp_path / f"expected-{name}", quantize=scheme)
    assert run_cli("diff", tmp_path / name, tmp_path / f"expected-{name}").returncode == 0


def test_gguf_merges_with_gguf_and_with_transformers_layout(llamas, tmp_path):
    a, b = tmp_path / "a.gguf", tmp_path / "b.gguf"
    tensorkeep.convert(llamas[0], a, quantize="Q8_0")
    tensorkeep.convert(llamas[1], b)
    merge([a, b], tmp_path / "both.gguf")
    expected = summed([floats_of(a), floats_of(b)], [0.5, 0.5])
    assert_within_one_ulp(floats_of(tmp_path / "both.gguf"), expected)
    for target in (a, b):
        assert "it is the input" in refusal([a, b], target, "--force")

    assert "--layout transformers" in refusal([llamas[0], b], tmp_path / "mixed")
    tensorkeep.convert(llamas[2], tmp_path / "mean.gguf")
    for name, mean in (("mixed", llamas[2]), ("mixed.gguf", tmp_path / "mean.gguf")):
        merge([llamas[0], b], tmp_path / name, "--layout", "transformers")
        assert_within_one_ulp(floats_of(tmp_path / name), floats_of(mean))


@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("is_folder", [False, True])
def test_an_input_is_replaced_only_with_force(is_folder, target, pair, tmp_path):
    if is_folder:
        pair = [write_folder(tmp_path / each.stem, load_file(each), {}) for each in pair]
    assert "--force" in refusal(pair, pair[target])
    assert [floats_of(each)["w"][0] for each in pair] == [1, 3]
    merge(pair, pair[target], "--force")
    assert [floats_of(each)["w"][0] for each in pair] == [[2, 3], [1, 2]][target]


def test_no_part_of_another_input_is_replaced(tmp_path):
    (first,) = write_each(tmp_path, [{"v": torch.ones(100), "w": torch.ones(100)}])
    tensorkeep.convert(first, sharded := tmp_path / "sharded", max_shard_size=400)
    assert "would break" in refusal([first, sharded], min(sharded.glob("*.safetensors")), "--force")
    for name in "ab":
        write_folder(tmp_path / name, load_file(first), {})
        shutil.copy(first, tmp_path / name / "model.fp16.safetensors")
    inputs = [tmp_path / "a", tmp_path / "b"]
    for each in inputs:
        assert "variant" in refusal(inputs, each, "--force", "--variant", "fp16")


def test_a_dry_run_writes_nothing_and_names_every_input(pair, out):
    done = run_cli("merge", *pair, "-o", out, "--dry-run")
    assert f"from {pair[0]}, {pair[1]}" in done.stdout
    assert (done.stdout.startswith("would write"), out.exists()) == (True, False)


@pytest.mark.parametrize("method", ["sum", "slerp"])
def test_memory_does_not_grow_with_the_models(method, path):
    start = path.write_bytes(file_bytes({"w": entry("BF16", [256, MIB], 0, 512 * MIB)}))
    os.truncate(path, start + 512 * MIB)
    code = """
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
    """
    peak = run_python(code, CLI, "merge", path, path, "-o", os.devnull, "--method", method)
    assert int(peak) < 256 * MIB
