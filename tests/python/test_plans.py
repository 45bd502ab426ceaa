"""Plans, `load_rank` without a group, and `split`."""

import json
import os

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import tensorkeep
from support import MIB, assert_same, run_cli, run_python, write_sparse
from tensorkeep import SafetensorError
from tensorkeep.torch import iterate_weights, load_rank, save_file, save_sharded


def numbered(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape)


def test_the_simplest_plan_splits_what_it_names_and_replicates_the_rest(tmp_path):
    tensors = {
        "a.up": numbered(4, 6),
        "a.down": numbered(4, 6),
        "norm": numbered(3),
        "ids": torch.arange(2),
    }
    torch.save(tensors, tmp_path / "model.pt")
    share = load_rank(
        tmp_path / "model.pt", {"*.up": 0, "*.down": -1}, rank=1, world_size=2, dtype=torch.half
    )
    expected = {
        "a.up": tensors["a.up"][2:],
        "a.down": tensors["a.down"][:, 3:],
        "norm": numbered(3),
    }
    assert_same(
        share, {name: each.half() for name, each in expected.items()} | {"ids": torch.arange(2)}
    )


@given(st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers(1, 6), st.data())
def test_chunks_are_torchs(path, shape, world_size, data):
    dimension = data.draw(st.integers(-len(shape), len(shape) - 1))
    save_file({"w": numbered(*shape)}, path, durable=False)
    chunks = list(numbered(*shape).chunk(world_size, dimension))
    chunks += [chunks[0].narrow(dimension, 0, 0)] * (world_size - len(chunks))
    for rank, chunk in enumerate(chunks):
        assert_same(
            load_rank(path, {"w": {"dim": dimension, "split": "chunk"}}, rank, world_size),
            {"w": chunk},
        )


@pytest.mark.parametrize("dimension", [0, 1])
def test_a_fused_weight_is_split_by_sections_and_kv_heads_are_shared(path, dimension):
    whole = numbered(24, 5).transpose(0, dimension)
    save_file({"qkv": whole}, path)
    sections = [{"size": 16, "heads": 8}, {"size": 4, "kv_heads": 2}, {"size": 4, "kv_heads": 2}]
    q, k, v = whole.split([16, 4, 4], dimension)
    for rank in range(4):
        parts = (
            q.chunk(4, dimension)[rank],
            k.chunk(2, dimension)[rank // 2],
            v.chunk(2, dimension)[rank // 2],
        )
        share = load_rank(path, {"qkv": {"dim": dimension, "sections": sections}}, rank, 4)
        assert_same(share, {"qkv": torch.cat(parts, dimension)})


def test_experts_go_to_ranks_and_layers_to_stages_by_their_bytes(path):
    tensors = {
        f"layers.{layer}.experts.{expert}.w": torch.ones(4)
        for layer in range(11)
        for expert in range(4)
    }
    save_file(
        tensors | {"embed": torch.ones(80), "head": torch.ones(1), "shared": torch.ones(1)}, path
    )
    plan = {
        "*.experts.{}.*": "experts",
        "layers.{}.*": "layers",
        "embed": {"stage": "first"},
        "head": {"stage": "last"},
    }
    names = [set(load_rank(path, plan, 1, 2, stage=stage, stages=2)) for stage in (0, 1)]
    layers = [
        {f"layers.{layer}.experts.{expert}.w" for layer in part for expert in (2, 3)}
        for part in (range(3), range(3, 11))
    ]
    assert names == [layers[0] | {"embed", "shared"}, layers[1] | {"head", "shared"}]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"w": 1}, r"'w'.*5 cannot be split evenly among 2"),
        ({"w": 2}, r"'w'.*has no dimension 2"),
        ({"w": {"dim": 0, "heads": 3}}, r"'w'.*3 heads cannot be split"),
        ({"w": {"dim": 0, "heads": 4}}, r"'w'.*not made of 4 heads"),
        ({"w": {"dim": 0, "sections": [2, 2]}}, r"'w'.*add up to 4"),
        ({"weight": 0}, r"'weight' matches no tensor"),
        ({"w": "experts"}, r"needs \{\}"),
        ({"w": {"dims": 0}}, r"'dims of w' must be one of"),
        ({"w": {"split": "chunk"}}, r"\"dim\""),
        ({"w": True}, r"must be a dimension"),
        ('{"w": 0,}', r"not JSON"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(path, plan, cause):
    save_file({"w": torch.ones(6, 5)}, path)
    with pytest.raises(SafetensorError, match=cause):
        load_rank(path, plan, 0, 2)


def test_a_rank_outside_the_world_is_refused(path):
    save_file({}, path)
    with pytest.raises(SafetensorError, match="no rank 2 of 2"):
        load_rank(path, {}, 2, 2)


SIZES = {"vocab_size": 51, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
GQA = SIZES | {"num_key_value_heads": 2, "intermediate_size": 24, "head_dim": 4}


def saved_model(folder, model_type, **options):
    config = transformers.AutoConfig.for_model(model_type, **options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data.normal_()
    model.save_pretrained(folder)
    return load_file(folder / "model.safetensors")


def test_gpt2s_plan_takes_each_ranks_heads_from_q_k_and_v(tmp_path):
    whole, share = saved_model(tmp_path, "gpt2", **SIZES), load_rank(tmp_path, rank=1, world_size=2)
    name = "transformer.h.1.{}".format
    assert torch.equal(
        share[name("attn.c_attn.weight")],
        whole[name("attn.c_attn.weight")].view(16, 3, 4, 4)[:, :, 2:].flatten(1),
    )
    assert torch.equal(
        share[name("attn.c_attn.bias")],
        whole[name("attn.c_attn.bias")].view(3, 4, 4)[:, 2:].flatten(),
    )
    assert torch.equal(share[name("attn.c_proj.weight")], whole[name("attn.c_proj.weight")][8:])
    assert torch.equal(share[name("mlp.c_proj.bias")], whole[name("mlp.c_proj.bias")])


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        *((name, GQA) for name in ("llama", "mistral", "qwen2", "qwen3")),
        ("llama", GQA | {"tie_word_embeddings": True}),
        ("mixtral", GQA | {"num_local_experts": 4}),
        (
            "qwen2_moe",
            GQA
            | {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
        ),
        ("qwen3_moe", GQA | {"num_experts": 4, "moe_intermediate_size": 8}),
        ("gpt2", SIZES | {"n_positions": 2}),
        ("bloom", SIZES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_split_by_the_built_in_plan_joins_bit_for_bit(tmp_path, model_type, options):
    model, ranks, joined = tmp_path / "model", tmp_path / "ranks", tmp_path / "joined.safetensors"
    whole = saved_model(model, model_type, **options)
    done = run_cli("split", model, ranks, "--tp", 4, "--pp", 2, "--json")
    assert done.returncode == 0, done.stderr
    for row in json.loads(done.stdout):
        share = load_rank(
            model, tensorkeep.plan_for(model), row["rank"], 4, stage=row["stage"], stages=2
        )
        assert_same(load_file(ranks / row["file"]), share)
        assert row["bytes"] == sum(each.nbytes for each in share.values())
        # Only routers, positions and gates are replicated among the matrices.
        for name, tensor in share.items():
            is_small = any(part in name for part in (".gate.", "_gate.", "wpe", ".experts."))
            assert tensor.dim() < 2 or is_small or tensor.numel() <= whole[name].numel() / 2, name
    assert run_cli("convert", ranks, joined).returncode == 0
    assert joined.read_bytes() == (model / "model.safetensors").read_bytes()
    assert (ranks / "config.json").exists()


def test_a_model_with_no_built_in_plan_says_where_they_are_listed():
    with pytest.raises(SafetensorError, match=r"'mamba'. Give a plan.*tensorkeep families"):
        tensorkeep.plan_for({"model_type": "mamba"})


@pytest.fixture
def split(path, tmp_path):
    packed = torch.randint(256, (4, 6), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file(
        {
            "w": numbered(600, 1200),
            "packed": packed,
            "empty": torch.ones(2, 0),
            "one": torch.tensor(1),
        },
        path,
    )
    (tmp_path / "plan.json").write_text(
        '\ufeff{"w": {"dim": 1, "sections": 2},\r\n"packed": 1, "empty": 1}'
    )
    return lambda out, *options: run_cli(
        "split", path, tmp_path / out, "--plan", tmp_path / "plan.json", *options
    )


def test_a_split_keeps_an_earlier_one_unless_forced(split, path, tmp_path):
    assert "960,016" in split("out", "--tp", 3, "--dry-run").stdout
    assert not (tmp_path / "out").exists()
    assert split("out", "--tp", 3).returncode == 0
    assert "--force" in split("out", "--tp", 2).stderr
    assert split("out", "--tp", 2, "--force").returncode == 0
    assert len(os.listdir(tmp_path / "out")) == 3
    assert_same(tensorkeep.open(tmp_path / "out", "pt").load(), load_file(path))
    assert torch.equal(
        load_rank(tmp_path / "out", {"w": 1}, 1, 3)["w"], numbered(600, 1200)[:, 400:800]
    )


def test_files_of_different_splits_are_not_joined(split, tmp_path):
    split("a", "--tp", 2)
    split("b", "--tp", 2)
    (tmp_path / "b/rank-00001.safetensors").rename(tmp_path / "a/rank-00001.safetensors")
    with pytest.raises(SafetensorError, match=r"rank-00001.safetensors' is from another save"):
        tensorkeep.open(tmp_path / "a")
    with pytest.raises(SafetensorError, match=r"rank-00001.safetensors' is missing"):
        tensorkeep.open(tmp_path / "b")
    (tmp_path / "b/tensorkeep.pieces.json").unlink()
    with pytest.raises(SafetensorError, match="did not finish"):
        tensorkeep.open(tmp_path / "b")


def test_version_1_of_the_manifest_is_read(tmp_path):
    save_file(
        {"part": torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)},
        tmp_path / "f",
        {"tensorkeep.pieces.id": "x"},
    )
    pieces = [
        {"file": 0, "name": "part", "from": [row, 0], "size": [1, 2], "to": [0, 2 - 2 * row]}
        for row in (0, 1)
    ]
    manifest = {
        "version": 1,
        "id": "x",
        "files": ["f"],
        "tensors": {"w": {"dtype": "U8", "shape": [1, 4], "pieces": pieces}},
    }
    (tmp_path / "tensorkeep.pieces.json").write_text(json.dumps(manifest))
    assert tensorkeep.open(tmp_path)["w"].load().tolist() == [[3, 4, 1, 2]]
    (tmp_path / "tensorkeep.pieces.json").write_text(json.dumps(manifest | {"version": 3}))
    with pytest.raises(SafetensorError, match="Upgrade"):
        tensorkeep.open(tmp_path)


def test_a_rank_reads_and_holds_only_its_share(path):
    write_sparse(path, {f"w{index}": [64, MIB] for index in range(16)})
    code = """
        import sys, tensorkeep.torch
        def read_so_far():
            return int(open("/proc/self/io").read().split()[1])
        tensorkeep.torch.load_rank(sys.argv[1], {"*": 0}, 0, 64)
        read, held = read_so_far(), peak_memory()
        tensorkeep.torch.load_rank(sys.argv[1], {"*": 0}, 3, 8)
        print(read_so_far() - read, peak_memory() - held)
    """
    read, held = map(int, run_python(code, path).split())
    assert 128 * MIB <= read < 1.1 * 128 * MIB
    assert held < 128 * MIB + 256e6


def test_weights_come_one_at_a_time_from_a_model_or_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorkeep.torch._iterate._QUEUED_BYTES", 20)
    tensors = {name: torch.rand(4) for name in "abcde"}
    save_sharded(tensors, tmp_path, 48)
    assert [name for name, _ in iterate_weights(tmp_path)] == list(tensors)
    assert_same(
        dict(iterate_weights(sorted(tmp_path.glob("*.safetensors")), dtype="float64")),
        {name: each.double() for name, each in tensors.items()},
    )


def test_a_rule_that_earlier_ones_shadow_is_refused(path):
    save_file({"q.weight": torch.ones(2)}, path)
    with pytest.raises(SafetensorError, match=r"'q.weight' decides nothing"):
        load_rank(path, {"*.weight": None, "q.weight": 0}, 0, 2)


def test_the_built_in_plan_follows_a_prefix_and_a_tied_weights_other_name(tmp_path):
    config = transformers.LlamaConfig(**GQA, tie_word_embeddings=True)
    config.save_pretrained(tmp_path)
    wrapped = torch.nn.ModuleDict({"module": transformers.LlamaForCausalLM(config)})
    tensorkeep.torch.save_model(wrapped, tmp_path / "model.safetensors")
    for stage in (0, 1):
        share = load_rank(tmp_path, None, 0, 2, stage=stage, stages=2)
        assert share["module.lm_head.weight"].shape == (26, 16)


def test_no_command_breaks_a_split_or_removes_a_strangers_file(split, tmp_path):
    split("out", "--tp", 2)
    out = tmp_path / "out"
    for target in (out, out / "model.safetensors", out / "rank-00000.safetensors"):
        assert "would break" in run_cli("convert", out, target, "--force").stderr
    save_file({}, out / "rank-16-lora.safetensors")
    assert "another model" in split("out", "--tp", 2, "--force").stderr
    assert len(os.listdir(out)) == 4


def test_a_plan_with_a_rule_for_each_tensor_takes_linear_time(path, tmp_path):
    # Trying every rule on every name would be 40 billion matches.
    names = [f"model.layers.{number}.weight" for number in range(200_000)]
    write_sparse(path, dict.fromkeys(names, (2,)))
    (tmp_path / "plan.json").write_text(json.dumps(dict.fromkeys(names, 0)))
    options = ["--plan", tmp_path / "plan.json", "--tp", 2, "--dry-run", "--json"]
    done = run_cli("split", path, tmp_path / "ranks", *options)
    assert [each["bytes"] for each in json.loads(done.stdout)] == [len(names)] * 2


@pytest.mark.parametrize("first", ["a.1.w", "a.*", "*.w", "*.1.*", "a.{}.w", "?.{}.[uw]"])
@pytest.mark.parametrize("second", ["a.1.w*", "*a.1.w", "*", "a*{}*w"])
def test_the_first_matching_rule_wins_whatever_the_form_of_its_pattern(first, second, path):
    save_file({"a.1.w": numbered(2, 4)}, path)
    plan = {first: 0, second: {"dim": 1, "optional": True}}
    assert load_rank(path, plan, 0, 2)["a.1.w"].shape == (1, 4)
    with pytest.raises(SafetensorError, match="decides nothing"):
        load_rank(path, {first: 0, second: 1}, 0, 2)


def test_brackets_in_a_name_match_themselves_also_beside_a_number(path):
    save_file({"a[0].w": numbered(2), "b[0].0": numbered(1), "b[0].1": numbered(3)}, path)
    share = load_rank(path, {"a[0].w": 0, "b[0].{}": "experts"}, 1, 2)
    assert {name: len(each) for name, each in share.items()} == {"a[0].w": 1, "b[0].1": 3}
