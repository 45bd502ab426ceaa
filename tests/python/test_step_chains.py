"""Random chains of steps over quantized, tied, sharded and remote models, followed in torch."""

import fnmatch
import json
import random
import shutil
from dataclasses import dataclass, replace

import pytest
import torch

import tensorkeep
from layout_support import LAYOUTS
from model_support import convert, fixture_as, fixture_config, floats_of, write_folder
from quantized_support import FIXTURES
from remote_support import S3, Web, isolate, use_s3
from support import assert_same, run_cli
from tensorkeep.torch import iterate_weights, load_file, load_model, load_rank, save_file

FIRST, SECOND = "net.model.layers.0.q_proj", "net.model.layers.1.up_proj"
# The fixtures of the two quantized weights, and the settings that the second needs.
MODELS = [
    ("mlx-4", "mlx-6", {SECOND: {"bits": 6, "group_size": 32}}),
    ("gptq_v2-4", "gptq_v2-8", {"dynamic": {r"+:net\.model\.layers\.1\.": {"bits": 8}}}),
    ("gptq-act-order", "gptq-act-order", {}),
    ("nf4-nested", "fp4", {}),
    ("nf4-fsdp", "bitsandbytes-8", {}),
    ("packed-4-zeros", "packed-4-zeros", {}),
    ("awq", "awq", {}),
    ("fp8-transformers", "fp8-transformers", {}),
    ("mxfp4", "mxfp4", {}),
]
# The fixtures and schemes that decode to the config's dtype, which a cast changes.
FOLLOW_THE_CONFIG = {"bitsandbytes-8", "fp8-transformers", "fp8-block", "mxfp4"}
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
RENAMINGS = [("^", "outer."), ("layers", "blocks"), (".0.", ".5."), ("embed", "wte")]


@dataclass(frozen=True, eq=False)
class Weight:
    """What a model should hold. Tied names share one of these."""

    values: torch.Tensor
    #: For a quantized weight, whose values are then exact: what its library decodes it to.
    own_dtype: torch.dtype | None = None
    follows_config: bool = False


def mapped(weights, change):
    changed = {weight: change(weight) for weight in weights.values()}
    return {name: changed[weight] for name, weight in weights.items()}


def make_model(folder, rng):
    first, second, settings = rng.choice(MODELS)
    weights = {}
    for module, fixture in ((FIRST, first), (SECOND, second)):
        exact = floats_of(FIXTURES / fixture, dtype="float32")["layer.weight"]
        weights[f"{module}.weight"] = Weight(
            exact, floats_of(FIXTURES / fixture).popitem()[1].dtype, fixture in FOLLOW_THE_CONFIG
        )
    floats = {
        "net.head.weight": torch.randn(8, 64),
        f"{FIRST}.bias": torch.randn(8).half(),
        "net.model.norm.scale": torch.randn(8).bfloat16(),
        "net.model.layers.2.k_proj.weight": torch.randn(64, 128).bfloat16(),
    }
    weights |= {name: Weight(each) for name, each in floats.items()}
    weights["net.model.embed.weight"] = weights["net.head.weight"]
    tensors = floats | fixture_as(first, FIRST) | fixture_as(second, SECOND)
    config = fixture_config(first, **settings) | {"model_type": "llama"}
    write_folder(folder, tensors, config, {"net.model.embed.weight": "net.head.weight"})
    return weights


def choose_names(weights, rng):
    """Return options of the command line that select and rename, and the weights that are left."""
    options = []
    roots = {name.split(".")[0] for name in weights}
    if rng.random() < 0.4 and (root := rng.choice(sorted(roots))) in ("net", "model", "outer"):
        options += ["--root", root]
        weights = {k[len(root) + 1 :]: v for k, v in weights.items() if k.startswith(root + ".")}
    if rng.random() < 0.4 and len(weights) > 4:
        name = rng.choice(sorted(weights))
        glob = rng.choice([name, name.rsplit(".", 1)[0] + ".*"])
        options += ["--exclude", glob]
        weights = {k: v for k, v in weights.items() if not fnmatch.fnmatchcase(k, glob)}
    if rng.random() < 0.5:
        old, new = rng.choice(RENAMINGS)
        options += ["--rename", f"{old}={new}"]
        weights = {(new + k if old == "^" else k.replace(old, new)): v for k, v in weights.items()}
    return options, weights


def choose_types(weights, rng):
    options = []
    dequantize = rng.random() < 0.2
    default, special = (rng.choice([None, *DTYPES]) for _ in range(2))
    chosen = rng.choice(sorted(weights))
    options += ["--dequantize"] * dequantize + ["--dtype", default] * bool(default)
    options += ["--dtype-for", f"{chosen}={special}"] * bool(special)

    def change(weight):
        if weight.own_dtype and not dequantize:
            return weight
        dtype = special if special and weight is weights[chosen] else default
        return Weight(weight.values.to(DTYPES.get(dtype, weight.own_dtype or weight.values.dtype)))

    return options, mapped(weights, change)


def under_config(weights, folder):
    dtype = getattr(torch, json.loads((folder / "config.json").read_text())["dtype"])
    return mapped(weights, lambda old: replace(old, own_dtype=dtype) if old.follows_config else old)


def with_ties(model, tensors):
    ties = {k: v for k, v in (model.metadata() or {}).items() if k.endswith(".weight")}
    return tensors | {alias: tensors[name] for alias, name in ties.items()}


def requantize(source, target, weights, rng):
    """Quantizing loses precision, so its result is checked and then taken as the truth."""
    scheme = rng.choice(["fp8", "fp8-block", "nf4", "mxfp4"])
    report = convert(source, target, quantize=scheme)
    model = tensorkeep.open(target, "pt", dequantize=True)
    result = mapped(weights, replace)
    assert {each.name for each in report.quantized} == {k for k in weights if "_proj.w" in k}
    for each in report.quantized:
        exact = model.load(names=each.name, dtype="float32")[each.name]
        assert (exact - weights[each.name].values).norm() < 0.2 * exact.norm()
        result[each.name] = Weight(
            exact, model[each.name].load().dtype, scheme in FOLLOW_THE_CONFIG
        )
    return result


def halving_plan(model, dimension):
    """Splits each quantized weight whose halves are whole groups."""

    def can_halve(weight):
        return "blocks" not in weight.scheme or weight.shape[dimension] % 128 == 0

    return {name: dimension for name, each in model.quantized.items() if can_halve(each)}


def check_entry_points(location, folder, weights, rng):
    dtype = rng.choice(list(DTYPES.values()))
    model = tensorkeep.open(location, "pt", dequantize=True)
    expected = {name: each.values.to(dtype) for name, each in weights.items()}
    assert_same(with_ties(model, model.load(dtype=dtype)), expected)

    # Without dequantizing, every loader casts the floats and leaves the parts.
    stored = tensorkeep.open(location, "pt")
    parts = {part for each in stored.quantized.values() for part in each.parts}
    cast = {k: v if k in parts else expected[k] for k, v in stored.load().items()}
    files = sorted(folder.glob("*.safetensors"))
    one_by_one = {}
    for file in files:
        with file.open("rb") as opened:
            one_by_one |= load_file(rng.choice([file, opened]), dtype=dtype)
    # FSDP stores codes as floats, which only the shard with their scales can tell.
    float_codes = {k for k in parts if k.endswith("weight") and cast[k].dtype == torch.bfloat16}
    one_by_one |= {name: cast[name] for name in float_codes if len(files) > 1}
    for got in (stored.load(dtype=dtype), dict(iterate_weights(files, dtype=dtype)), one_by_one):
        assert_same(got, cast)

    # A rank's share, under the model's own config, decodes to its rows.
    plan = halving_plan(stored, 0)
    share = load_rank(rng.choice([location, files]), plan, 1, 2, dtype=dtype)
    (scratch := folder.with_name(folder.name + "-share")).mkdir()
    shutil.copy(folder / "config.json", scratch)
    save_file(share, scratch / "model.safetensors")
    rows = {k: expected[k].chunk(2)[1] if k in plan else expected[k] for k in model}
    assert_same(floats_of(scratch, dtype=dtype), rows)

    if not parts:
        module = torch.nn.Module()
        for name in model:
            *path, leaf = name.split(".")
            holder = module
            for step in path:
                if not hasattr(holder, step):
                    holder.add_module(step, torch.nn.Module())
                holder = getattr(holder, step)
            holder.register_buffer(leaf, torch.empty_like(expected[name]))
        load_model(module, location)
        assert_same(dict(module.state_dict()), {name: expected[name] for name in model})


def through_ranks(source, scratch, rng):
    plan = halving_plan(tensorkeep.open(source), rng.choice([0, 1]))
    scratch.with_suffix(".json").write_text(json.dumps(plan))
    done = run_cli("split", source, scratch, "--tp", 2, "--plan", scratch.with_suffix(".json"))
    assert done.returncode == 0, done.stderr
    return scratch


@pytest.fixture
def places(monkeypatch, tmp_path):
    """Gives a folder as a path or as a URL."""
    isolate(monkeypatch, tmp_path)
    with Web() as web, S3() as s3:
        use_s3(s3, monkeypatch)

        def place(folder, rng):
            web.add_folder(folder.name, folder)
            s3.add_folder(f"bucket/{folder.name}", folder)
            urls = [f"{web.url}/{folder.name}/", f"s3://bucket/{folder.name}/"]
            return rng.choice([folder, folder, *urls])

        yield place


@pytest.mark.parametrize("seed", range(40))
def test_a_chain_of_steps_gives_what_torch_does(seed, places, tmp_path):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    folder = tmp_path / "0"
    weights = make_model(folder, rng)
    location = places(folder, rng)
    for step in range(1, 4):
        folder = tmp_path / str(step)
        if rng.random() < 0.2:
            location = through_ranks(location, tmp_path / f"ranks-{step}", rng)
        if rng.random() < 0.15 and any("_proj.w" in name for name in weights):
            weights = requantize(location, folder, weights, rng)
        else:
            naming, weights = choose_names(weights, rng)
            typing, weights = choose_types(weights, rng)
            shards = ["--max-shard-size", rng.choice(["600", "5KB", "1GB"])]
            done = run_cli("convert", location, folder, *naming, *typing, *shards)
            assert done.returncode == 0, done.stderr
            weights = under_config(weights, folder)
        location = places(folder, rng)
        check_entry_points(location, folder, weights, rng)


@pytest.mark.parametrize("seed", range(6))
def test_a_chain_that_starts_with_pytorchs_layout(seed, places, tmp_path):
    rng = random.Random(seed)
    (source := tmp_path / "exported").mkdir()
    kind = rng.choice(["traced", "dynamo", "merged"])
    shutil.copy(LAYOUTS / f"onnx/exported_{kind}.onnx", source / "model.onnx")
    (source / "config.json").write_text('{"model_type": "own"}')
    state = load_file(LAYOUTS / "onnx/exported.safetensors")
    weights = {name: Weight(values) for name, values in state.items()}
    location = f"{places(source, rng)}".removesuffix("/") + "/model.onnx"
    for step in range(2):
        folder = tmp_path / str(step)
        naming, weights = choose_names(weights, rng)
        typing, weights = choose_types(weights, rng)
        # The second time, the layout changes nothing.
        done = run_cli("convert", location, f"{folder}/", "--layout", "torch", *naming, *typing)
        assert done.returncode == 0, done.stderr
        location = places(folder, rng)
        loaded = tensorkeep.open(location, "pt").load()
        assert_same(loaded, {name: each.values for name, each in weights.items()})
