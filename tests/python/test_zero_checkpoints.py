"""Joining what DeepSpeed wrote. tests/deepspeed_runs does the same with DeepSpeed running."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tensorkeep
from remote_support import S3, Web, isolate, use_s3
from support import assert_same, run_cli
from tensorkeep import SafetensorError

FIXTURES = Path(__file__).parents[1] / "fixtures" / "deepspeed"
CASES = sorted(each.stem for each in FIXTURES.glob("*.safetensors"))
TAG = "global_step2"
FROZEN = ("frozen.weight", "frozen.bias")


def joined(path, **options):
    return tensorkeep.open(path, "pt", **options).load()


def expected(case):
    return load_file(FIXTURES / f"{case}.safetensors")


def copy_of(case, tmp_path):
    return shutil.copytree(FIXTURES / case, tmp_path / case)


def optimizer_file(rank, prefix=""):
    return f"{prefix}zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"


def model_file(rank):
    return f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt"


def write_stage_3(folder, weights, ranks, model=(), optimizer=lambda _: ()):
    """A checkpoint of any size, with the keys that joining needs."""
    folder.mkdir(parents=True)
    shapes = {name: each.shape for name, each in weights.items()}
    padded = [
        torch.nn.functional.pad(each.flatten(), (0, -each.numel() % ranks)).view(ranks, -1)
        for each in weights.values()
    ]
    for rank, flat in enumerate(torch.cat(padded, dim=1)):
        zero = {"zero_stage": 3, "partition_count": ranks, "fp32_flat_groups": [flat.clone()]}
        torch.save(
            {"optimizer_state_dict": zero | dict(optimizer(rank))}, folder / optimizer_file(rank)
        )
        state = {
            "module": {name: torch.empty(0) for name in weights},
            "param_shapes": [shapes],
            "frozen_param_shapes": {},
        }
        torch.save(state | dict(model), folder / model_file(rank))
    return folder


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("inner", ["", TAG])
def test_names_and_values_are_those_of_zero_to_fp32(case, inner):
    tensors = joined(FIXTURES / case / inner)
    if case.startswith("stage1"):  # where that script loses the frozen parameters
        stage_3 = expected("stage3-sub-groups")
        assert_same({name: tensors.pop(name) for name in FROZEN}, {n: stage_3[n] for n in FROZEN})
    assert_same(tensors, expected(case))


def test_the_optimizer_for_bf16_gives_master_weights_that_round_to_the_models():
    folder = FIXTURES / "stage1-bf16-optimizer" / TAG
    tensors = joined(folder)
    with pytest.warns(UserWarning, match="lacks the master weights"):
        whole = joined(folder / "mp_rank_00_model_states.pt")
    module = {name.removeprefix("module."): each for name, each in whole.items()}
    assert_same({name: tensors[name].to(each.dtype) for name, each in module.items()}, module)
    assert not torch.equal(tensors["hidden.weight"], module["hidden.weight"].float())


@pytest.mark.parametrize("case", ["stage2-f16", "stage2-round-robin", "stage3-sub-groups"])
def test_slices(case):
    model, whole = tensorkeep.open(FIXTURES / case, "pt"), expected(case)
    for name in ("embed.weight", "frozen.weight", "hidden.weight"):
        for index in (slice(1, 4), (slice(None), slice(2, 4)), (-1, slice(None, None, 2))):
            assert torch.equal(model[name][index], whole[name][index])


@pytest.mark.parametrize("case", ["stage2-f16", "stage3-bf16"])
def test_shared_parameters_can_be_stored_once(case, tmp_path):
    out = tmp_path / "out.safetensors"
    done = run_cli("convert", FIXTURES / case, out, "--tied", "drop", "--dtype", "bf16")
    assert done.returncode == 0, done.stderr
    with tensorkeep.safe_open(out, "pt") as file:
        assert file.metadata() == {"format": "pt", "head.weight": "embed.weight"}
        assert torch.equal(
            file.get_tensor("embed.weight"), expected(case)["head.weight"].bfloat16()
        )


def test_what_is_left_out_and_what_would_be_imported_is_reported():
    model = tensorkeep.open(FIXTURES / "stage3-bf16")
    assert (model.format, len(model.files)) == ("deepspeed", 4)
    assert "moments" in model.skipped["optimizer_state_dict"]
    assert "global_steps" in model.skipped
    assert "deepspeed.runtime.zero.config.ZeroStageEnum" in model.unsafe_imports
    assert "ZeroStageEnum" in run_cli("scan", FIXTURES / "stage3-bf16").stdout


def test_excluded_frozen_parameters_are_warned_of(tmp_path):
    done = run_cli("convert", FIXTURES / "stage3-without-frozen", tmp_path / "out.safetensors")
    assert done.returncode == 0
    assert "exclude_frozen_parameters" in done.stderr
    with pytest.warns(UserWarning, match="exclude_frozen_parameters"):
        tensorkeep.open(FIXTURES / "stage3-without-frozen")


def write_stage_1(folder, module, **model):
    """One rank, which has trained the parameter `a`."""
    zero = {"partition_count": [1], "single_partition_of_fp32_groups": [torch.ones(2)]}
    torch.save({"optimizer_state_dict": zero}, folder / optimizer_file(0))
    state = {"module": module, "param_shapes": [{"a": [2]}]}
    torch.save(state | model, folder / "mp_rank_00_model_states.pt")
    return folder


def warnings_of(folder):
    done = run_cli("inspect", folder)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if "unpickling" not in line]


@pytest.mark.parametrize("is_excluded", [False, True])
@pytest.mark.parametrize("name", ["q.base_layer", "embed"])
def test_the_traces_of_stage_1s_excluded_parameters_are_warned_of(name, is_excluded, tmp_path):
    wrapped = torch.nn.ModuleDict({"base_layer": torch.nn.Linear(1, 1, bias=False)})
    layers = {"q": wrapped, "embed": torch.nn.Embedding(1, 1), "act": torch.nn.ReLU()}
    module = torch.nn.ModuleDict(layers).state_dict()
    module["head.weight"] = module["embed.weight"]
    if is_excluded:
        del module[f"{name}.weight"]
    found = warnings_of(
        write_stage_1(tmp_path, module, shared_params={"head.weight": "embed.weight"})
    )
    assert [f"lacks '{name}" in line for line in found] == [True] * is_excluded


@pytest.mark.parametrize("case", [each.name for each in FIXTURES.iterdir() if each.is_dir()])
def test_sound_checkpoints_get_no_warning(case):
    assert len(warnings_of(FIXTURES / case)) == ("without-frozen" in case)


def test_a_parameter_with_no_values_is_warned_of(tmp_path):
    module = {"a": torch.empty(0), "lost": torch.empty(0)}
    folder = write_stage_3(tmp_path / "tag", {"a": torch.ones(3)}, 2, {"module": module})
    assert "lost: DeepSpeed saved no values" in run_cli("inspect", folder).stderr
    assert list(joined(folder)) == ["a"]


@pytest.mark.parametrize("case", ["stage2-round-robin", "stage3-sub-groups"])
def test_ranks_that_are_saved_states_join_too(case, tmp_path):
    folder = copy_of(case, tmp_path)
    for file in (folder / TAG).iterdir():
        done = run_cli("convert", file, tmp_path / "state.safetensors", "--keep-structure")
        assert done.returncode == 0, done.stderr
        (tmp_path / "state.safetensors").replace(file)
    assert_same(joined(folder), expected(case))
    assert tensorkeep.open(folder).unsafe_imports == []
    for file in (folder / TAG).glob("*zero_pp_rank_1*"):
        with pytest.warns(UserWarning, match="one rank's part.*name the folder"):
            tensorkeep.open(shutil.copy(file, tmp_path / "renamed.pt"))


@pytest.mark.parametrize("name", [model_file(0), optimizer_file(1, "bf16_")])
def test_one_ranks_file_names_the_folder(name, tmp_path):
    folder = FIXTURES / "stage3-bf16" / TAG
    assert f"name the folder '{folder}" in run_cli("inspect", folder / name).stderr
    shutil.copy(folder / name, tmp_path / "renamed.pt")
    with pytest.warns(UserWarning, match="one rank's part"):
        tensorkeep.open(tmp_path / "renamed.pt")
    assert_same(joined(folder / name, format="deepspeed"), expected("stage3-bf16"))


def test_a_trainers_folder_becomes_a_model_that_transformers_loads(tmp_path):
    import transformers

    from quantized_support import tiny_model

    folder = tmp_path / "checkpoint-2"
    weights = tiny_model(folder).float().state_dict()
    write_stage_3(folder / TAG, {name: each + 1 for name, each in weights.items()}, 3)
    (folder / "latest").write_text(TAG)
    (folder / "zero_to_fp32.py").write_text("")
    for name in ("training_args.bin", "scheduler.pt", "rng_state_0.pth", "rng_state_1.pth"):
        torch.save({}, folder / name)
    assert tensorkeep.open(folder).format == "safetensors"
    assert tensorkeep.open(folder, format="deepspeed").format == "deepspeed"

    (folder / "model.safetensors").unlink()
    report = tensorkeep.convert(folder, tmp_path / "out")
    assert not {"latest", "zero_to_fp32.py"} & set(report.copied)
    assert TAG not in report.skipped
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype="float32")
    assert_same(dict(model.state_dict()), {name: each + 1 for name, each in weights.items()})


@pytest.mark.parametrize(("name", "tag"), [("last.ckpt", "checkpoint"), ("state", "pytorch_model")])
def test_the_folders_of_lightning_and_accelerate(name, tag, tmp_path):
    folder = tmp_path / name
    shutil.copytree(FIXTURES / "stage3-bf16" / TAG, folder / tag)
    (folder / "latest").write_text(tag)
    (folder / "random_states_0.pkl").write_bytes(pickle.dumps({}))
    assert_same(joined(folder), expected("stage3-bf16"))


def test_joining_into_the_checkpoints_folder_keeps_the_ranks(tmp_path):
    folder = copy_of("stage3-bf16", tmp_path) / TAG
    assert run_cli("convert", folder, folder).returncode == 0
    assert_same(load_file(folder / "model.safetensors"), expected("stage3-bf16"))
    assert_same(joined(folder, format="deepspeed"), expected("stage3-bf16"))


def test_weights_beside_the_checkpoints_stay_the_model(tmp_path):
    folder = copy_of("stage3-bf16", tmp_path)
    torch.save({"own": torch.ones(1)}, folder / "final.pt")
    assert list(joined(folder)) == ["own"]


def test_urls(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Web() as web, S3() as s3:
        use_s3(s3, monkeypatch)
        web.add_folder("run", FIXTURES / "stage3-bf16")
        s3.add_folder("bucket/run", FIXTURES / "stage3-bf16")
        for url in (f"{web.url}/run/", f"{web.url}/run/{TAG}/", "s3://bucket/run"):
            assert_same(joined(url), expected("stage3-bf16"))


def test_a_slice_reads_only_its_ranks(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    weight = torch.randn(4096, 1024)
    with Web() as web:
        web.add_folder("run", write_stage_3(tmp_path / "tag", {"w": weight}, 4))
        model = tensorkeep.open(f"{web.url}/run/", "pt")
        web.log.clear()
        assert torch.equal(model["w"][2500:2510], weight[2500:2510])
        assert {each.path.split("/")[-1] for each in web.log} == {optimizer_file(2)}


def test_hundreds_of_ranks_need_few_descriptors(tmp_path):
    resource = pytest.importorskip("resource", reason="needs POSIX's limits on resources")
    weights = {"wide": torch.randn(40, 33), "few": torch.randn(7), "one": torch.tensor(2.0)}
    folder = write_stage_3(tmp_path / "tag", weights, 300)
    done = run_cli(
        "convert",
        folder,
        tmp_path / "out.safetensors",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
    )
    assert done.returncode == 0, done.stderr
    assert_same(load_file(tmp_path / "out.safetensors"), weights)


@pytest.mark.parametrize("case", ["stage2-f16", "stage2-round-robin", "stage3-sub-groups"])
def test_a_changed_bit_is_found_whatever_the_padding(case, tmp_path):
    folder = copy_of(case, tmp_path)
    values = [
        value.numpy().tobytes()
        for name, each in expected(case).items()
        if name.startswith(("embed", "hidden", "head.bias"))
        for value in (each.flatten()[0], each.flatten()[-1])
    ]
    changed = 0
    for file in (folder / TAG).glob("*optim_states.pt"):
        data = file.read_bytes()
        for at in (data.find(value) for value in values if value in data):
            file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            assert "CRC" in run_cli("convert", folder, tmp_path / "out.safetensors").stderr
            changed += 1
        file.write_bytes(data)
    assert changed == len(values)


@pytest.mark.parametrize("name", [optimizer_file(0), optimizer_file(2), model_file(1)])
def test_a_missing_rank_is_named(name, tmp_path):
    folder = copy_of("stage3-sub-groups", tmp_path)
    (folder / TAG / name).unlink()
    with pytest.raises((SafetensorError, FileNotFoundError), match=f"lacks '{TAG}/{name}'"):
        tensorkeep.open(folder)


@pytest.mark.parametrize(
    ("other", "name", "message"),
    [
        ("stage3-sub-groups", optimizer_file(2), "mixes two saves"),
        ("stage3-sub-groups", optimizer_file(1), "the number of ranks"),
        ("stage2-f16", optimizer_file(1), "its stage"),
        ("stage3-bf16", optimizer_file(1, "bf16_"), "lacks|mixes"),
    ],
)
def test_files_of_another_save_are_refused(other, name, message, tmp_path):
    folder = copy_of("stage3-without-frozen", tmp_path)
    shutil.copy(FIXTURES / other / TAG / name, folder / TAG)
    with pytest.raises((SafetensorError, FileNotFoundError), match=message):
        tensorkeep.open(folder)


def at_step(step):
    return {"optimizer_state_dict": {"state": {0: {"step": step}}}}


@pytest.mark.parametrize(
    ("steps", "skipped", "optimizer", "version", "is_mixed"),
    [
        (5, 0, at_step(torch.tensor(5.0)), "0.20.4", False),
        (7, 2, at_step(5), "0.20.4", False),
        (4, 0, at_step(5), "0.9.5", False),  # which took a step to set the optimizer up
        (2, 0, {"optimizer_state_dict": {"param_groups": [{"step": 6}]}}, "0.20.4", False),
        (4, 0, at_step(5), "0.20.4", True),
        (6, 0, at_step(5), "0.9.5", True),
        (5, 2, at_step(5), "0.20.4", True),
    ],
)
def test_model_files_of_another_step(steps, skipped, optimizer, version, is_mixed, tmp_path):
    model = {"global_steps": steps, "skipped_steps": skipped}
    folder = write_stage_3(tmp_path / "tag", {"a": torch.ones(6)}, 2, model, lambda _: optimizer)
    for file in folder.glob("*optim_states.pt"):
        torch.save(torch.load(file) | {"ds_version": version}, file)
    message = f"from step {steps - skipped}, and the optimizer's from step 5"
    assert [message in line for line in warnings_of(folder)] == [True] * is_mixed


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("stage1-bf16-optimizer", "rank_1_.* holds the part of rank 0"),
        ("stage2-f16", "different saves|holds the part of rank 0"),
        ("stage2-round-robin", "rank_1_.* has the same trained weights as .*rank_0_"),
        ("stage3-sub-groups", "rank_1_.* has the same trained weights as .*rank_0_"),
        ("stage3-release-0.14", "rank_1_.* has the same trained weights as .*rank_0_"),
    ],
)
def test_a_rank_that_was_copied_over_another_is_refused(case, message, tmp_path):
    folder = copy_of(case, tmp_path)
    shutil.copy(*sorted((folder / TAG).glob("*optim_states.pt"))[:2])
    with pytest.raises(SafetensorError, match=message):
        tensorkeep.open(folder)


def test_swapped_ranks_of_stage_1_are_refused(tmp_path):
    folder = copy_of("stage1-bf16-optimizer", tmp_path)
    files = sorted((folder / TAG).glob("*optim_states.pt"))
    for file, data in zip(files, [each.read_bytes() for each in reversed(files)], strict=True):
        file.write_bytes(data)
    with pytest.raises(SafetensorError, match=r"rank_0_.* holds the part of rank 1"):
        tensorkeep.open(folder)


def test_a_copied_part_of_the_frozen_parameters_is_warned_of(tmp_path):
    folder = copy_of("stage3-bf16", tmp_path) / TAG
    shutil.copy(folder / model_file(0), folder / model_file(1))
    (warning,) = warnings_of(folder)
    assert f"{model_file(1)}: this file has the same weights as" in warning


def test_ranks_may_be_alike_by_right(tmp_path):
    half = torch.randn(5000)
    cases = {
        "constants": ({"gain": torch.ones(600), "bias": torch.zeros(600)}, 9, 0),
        "same start": ({"a": torch.cat([half, torch.randn(99), half, torch.randn(99)])}, 9, 0),
        "untrained copies": ({"a": torch.cat([half, half])}, 0, 1),
    }
    for name, (weights, steps, warnings) in cases.items():
        folder = write_stage_3(tmp_path / name, weights, 2, {"global_steps": steps})
        assert len(warnings_of(folder)) == warnings
        assert_same(joined(folder), weights)


def test_samples_do_not_hide_a_changed_bit(tmp_path):
    weight = torch.randn(1 << 20)
    file = write_stage_3(tmp_path / "tag", {"w": weight}, 2) / optimizer_file(0)
    data = file.read_bytes()
    for index in (0, 300_000):
        at = data.index(weight[index : index + 4].numpy().tobytes())
        file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert "CRC" in run_cli("convert", file.parent, tmp_path / "out.safetensors").stderr


@pytest.mark.parametrize(
    ("model", "optimizer", "message"),
    [
        ({}, lambda rank: at_step(torch.tensor(1.0 + rank)), r"its step \(2 and 1\)"),
        ({}, at_step, r"its step \(1 and 0\)"),
        ({}, lambda rank: {"fp32_flat_groups": [torch.ones(3 + rank)]}, "a rank holds 4"),
        ({}, lambda _: {"fp32_flat_groups": [None]}, "NVMe"),
        ({}, lambda _: {"partition_count": [2, 1]}, "expert parallelism"),
        ({}, lambda _: {"zero_stage": 4}, "stage"),
        ({"param_shapes": [{"a": [9]}]}, lambda _: {}, "take 5 values on each rank"),
        ({"param_shapes": [{"a": [-6]}]}, lambda _: {}, "no valid shape"),
        ({"param_shapes": []}, lambda _: {}, "different groups"),
        ({"frozen_param_shapes": {"b": [2]}}, lambda _: {}, "frozen parameter"),
        ({"mp_world_size": 2}, lambda _: {}, "tensor parallelism"),
        ({"module": None}, lambda _: {}, "pipeline parallelism"),
        ({"num_experts": [4]}, lambda _: {}, "expert parallelism"),
    ],
)
def test_what_cannot_be_joined_is_refused(model, optimizer, message, tmp_path):
    folder = write_stage_3(tmp_path / "tag", {"a": torch.ones(6)}, 2, model, optimizer)
    with pytest.raises(SafetensorError, match=message):
        tensorkeep.open(folder)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("mp_rank_01_model_states.pt", "tensor"),
        ("layer_00-model_states.pt", "pipeline"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "expert"),
    ],
)
def test_the_files_of_other_parallelism_are_named(name, kind, tmp_path):
    folder = copy_of("stage2-f16", tmp_path)
    (folder / TAG / name).touch()
    with pytest.raises(SafetensorError, match=f"{kind} parallelism .*{name}"):
        tensorkeep.open(folder)


@pytest.mark.parametrize("tag", ["../outside", "{outside}", "", "global_step9"])
def test_latest_must_name_a_checkpoint_inside_the_folder(tag, tmp_path):
    folder = copy_of("stage3-bf16", tmp_path)
    outside = shutil.copytree(folder / TAG, tmp_path / "outside")
    (folder / "latest").write_text(tag.format(outside=outside))
    done = run_cli("inspect", "--json", folder)
    assert done.returncode == 1
    assert "latest" in done.stderr
    assert json.loads(run_cli("inspect", "--json", folder / TAG).stdout)["format"] == "deepspeed"
