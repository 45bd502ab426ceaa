"""What each rank runs: `rank_programs.py FOLDER PROGRAM ...`, under torchrun or with WORLD_SIZE."""

import contextlib
import functools
import itertools
import os
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tensorkeep
import tensorkeep.torch.dcp as ours
from quantized_support import FIXTURES
from read_ahead_support import disk_bytes, make_cold
from support import assert_same
from tensorkeep import SafetensorError
from tensorkeep.torch import load_distributed, load_rank

MIXED_PLAN = {
    "layers.{}.*": "layers",
    "*.experts.{}": "experts",
    "*.rows": 0,
    "*.columns": 1,
    "*.fused": {"dim": -1, "sections": 3},
    "*.kv": {"dim": 0, "kv_heads": 1},
    "*.packed": 1,
    "vocabulary": {"dim": 0, "split": "chunk", "stage": "ends"},
}


def world():
    return dist.group.WORLD


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@contextlib.contextmanager
def exchanging():
    """As ranks do that share no page cache."""
    os.environ["TENSORKEEP_DIRECT_IO"] = "1"
    yield
    del os.environ["TENSORKEEP_DIRECT_IO"]


def with_and_without_an_exchange(program):
    def run(folder):
        with exchanging():
            program(folder)
        program(folder)

    return run


def llama_logits(folder):
    import transformers

    for name in ("llama", "qwen2"):
        whole = transformers.AutoModelForCausalLM.from_pretrained(folder / name)
        share = load_rank(folder / name, group=world())
        halves = {
            key: getattr(whole.config, key) // 2
            for key in (
                "num_attention_heads",
                "num_key_value_heads",
                "intermediate_size",
                "vocab_size",
            )
        }
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(folder / name, **halves)
        )
        model.load_state_dict(share)
        for layer in model.model.layers:
            for module in (layer.self_attn.o_proj, layer.mlp.down_proj):
                module.register_forward_hook(
                    lambda _module, _inputs, output: dist.all_reduce(output)
                )

        tokens, rows = torch.tensor([[1, 40, 7, 63, 22]]), halves["vocab_size"]
        with torch.no_grad():
            embedded = (
                model.model.embed_tokens(tokens % rows)
                * (tokens // rows == dist.get_rank())[..., None]
            )
            dist.all_reduce(embedded)
            logits = model(inputs_embeds=embedded).logits
            torch.testing.assert_close(logits, whole(tokens).logits.chunk(2, -1)[dist.get_rank()])


def shares_equal_those_read_alone(folder):
    path, size = folder / "mixed.safetensors", dist.get_world_size()
    for stages, options in ((1, {}), (2, {"dtype": torch.float16})):
        ranks = size // stages
        alone = load_rank(
            path,
            MIXED_PLAN,
            dist.get_rank() % ranks,
            ranks,
            stage=dist.get_rank() // ranks,
            stages=stages,
            **options,
        )
        load_rank(folder / "small.safetensors", {}, group=world())  # imports read files too
        before = bytes_read()
        with exchanging():
            together = load_rank(path, MIXED_PLAN, stages=stages, group=world(), **options)
        dist.all_reduce(read := torch.tensor(bytes_read() - before))
        assert_same(together, alone)
        assert 0.99 < read / path.stat().st_size < 1.1
        with mock.patch.object(dist, "all_to_all_single", side_effect=AssertionError):
            assert_same(load_rank(path, MIXED_PLAN, stages=stages, group=world(), **options), alone)


def ranks_of_one_machine_read_the_disk_once(folder):
    path = folder / "layers.safetensors"
    loads = [
        lambda: load_rank(path, {"*.weight": 1}, group=world()),
        lambda: all(each is not None for each in tensorkeep.torch.iterate_weights(path)),
    ]
    for load in loads:
        load()
        dist.barrier()
        if dist.get_rank() == 0:
            make_cold(path)
        dist.barrier()
        before = disk_bytes()
        load()
        dist.all_reduce(read := torch.tensor(disk_bytes() - before))
        assert 0.9 < read / path.stat().st_size < 1.1


def a_failure_on_one_machine_reaches_every_rank(folder):
    broken = mock.patch(
        "tensorkeep.torch._ranks.load_rank.materialize", side_effect=OSError("broke")
    )
    with (
        broken if dist.get_rank() == 1 else contextlib.nullcontext(),
        pytest.raises((OSError, SafetensorError), match="broke"),
    ):
        load_rank(folder / "mixed.safetensors", MIXED_PLAN, group=world())


@with_and_without_an_exchange
def packed_shares_equal_those_read_alone(_folder):
    for name in ("gptq-4", "gptq-act-order", "nf4-nested", "packed-4"):
        for dimension in (0, 1):
            arguments = FIXTURES / name, {"layer.weight": dimension}
            alone = load_rank(*arguments, dist.get_rank(), 2)
            assert_same(load_rank(*arguments, group=world()), alone)


@with_and_without_an_exchange
def dtensors(folder):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    path, plan = (
        folder / "mixed.safetensors",
        {key: rule for key, rule in MIXED_PLAN.items() if key not in ("*.kv", "*.packed")},
    )
    whole = load_file(path)
    for name, tensor in load_rank(path, plan, mesh=mesh).items():
        assert isinstance(tensor, DTensor) != (".experts." in name)
        assert_same(
            {name: tensor.full_tensor() if isinstance(tensor, DTensor) else tensor},
            {name: whole[name]},
        )
    with pytest.raises(SafetensorError, match=r"\.kv'.*no DTensor placement"):
        load_rank(path, MIXED_PLAN, mesh=mesh)
    with pytest.raises((ValueError, SafetensorError), match="agree with rank"):
        load_rank(path, plan, rank=0, mesh=mesh)
    with pytest.raises(ValueError, match="does not tell the stage"):
        load_rank(path, plan, mesh=mesh, stages=2)
    fused = {"layers.0.fused": load_rank(path, plan, mesh=mesh)["layers.0.fused"]}
    with pytest.raises(dcp.CheckpointException, match="split by sections"):
        dcp.load(fused, storage_reader=ours.StorageReader(path))


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Linear(7, 16),
        nn.ReLU(),
        nn.Linear(16, 7),
        nn.Linear(7, 7),
        nn.Linear(7, 7),
        nn.Linear(7, 1),
    )
    model[4].weight = model[3].weight
    model.register_buffer("count", torch.tensor(seed))
    return model


def whole_of(tensors):
    return {
        name: each.full_tensor() if isinstance(each, DTensor) else each
        for name, each in tensors.items()
    }


@with_and_without_an_exchange
def parallel_models_are_filled_in_place(folder):
    size = dist.get_world_size()
    for data, tensor in ((size, 1), (1, size), (size // 2, 2)):
        mesh = init_device_mesh("cpu", (data, tensor), mesh_dim_names=("data", "tensor"))
        model = network(1).double()
        if tensor > 1:
            parallelize_module(
                model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
            )
        if data > 1:
            fully_shard(model, mesh=mesh["data"])
        parameters = list(model.parameters())
        assert load_distributed(model, folder / "network.safetensors") == (set(), [])
        assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
        assert_same(whole_of(model.state_dict()), network(0).double().state_dict())
    with pytest.raises(RuntimeError, match="Missing"):
        load_distributed(network(0), folder / "small.safetensors")


@exchanging()
def disagreements_and_failures_reach_every_rank(folder):
    is_first, small = dist.get_rank() == 0, folder / "small.safetensors"
    with pytest.raises(SafetensorError, match=r"disagree on the plan. For tensor 'w'"):
        load_rank(small, {"w": 0 if is_first else 1}, group=world())
    with pytest.raises(SafetensorError, match=r"disagree on the checkpoint. For tensor '0.bias'"):
        load_rank(small if is_first else folder / "network.safetensors", {}, group=world())
    with pytest.raises(
        SafetensorError, match=r"disagree on the checkpoint. For tensor 'w'.*values"
    ):
        load_rank(small if is_first else folder / "other.safetensors", {}, group=world())
    with pytest.raises((OSError, SafetensorError), match="absent"):
        load_rank(folder / "absent" if is_first else small, {}, group=world())

    exchange, calls = tensorkeep.torch._ranks.exchange, []
    _read_in_order = exchange._read_in_order

    def failing_part_way(*arguments):
        calls.append(None)
        if not is_first and len(calls) == 2:
            raise OSError("the disk broke")
        _read_in_order(*arguments)

    exchange._read_in_order = failing_part_way
    with pytest.raises((OSError, SafetensorError), match="the disk broke"):
        load_rank(folder / "mixed.safetensors", MIXED_PLAN, group=world())
    exchange._read_in_order = _read_in_order


@exchanging()
def a_death_is_noticed(folder):
    if dist.get_rank() == 1:
        tensorkeep.torch._ranks.exchange._read_in_order = lambda *_: os._exit(0)
    with pytest.raises(RuntimeError):
        load_rank(folder / "mixed.safetensors", MIXED_PLAN, group=world())
    (folder / "noticed").touch()
    os._exit(0)


def training(seed, steps):
    model = fully_shard(network(seed))
    optimizer = torch.optim.Adam(model.parameters(), 0.1 + seed, betas=(0.8, 0.9 + seed / 100))
    for _ in range(steps):
        model(torch.ones(2, 7)).sum().backward()
        optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    return (
        model,
        optimizer,
        {
            "model": weights,
            "optimizer": moments,
            "progress": {"step": seed, "seen": (seed, "x", None)},
        },
    )


def tensors_of(state):
    moments = {
        f"optimizer.state.{name}.{key}": value
        for name, entry in state["optimizer"]["state"].items()
        for key, value in entry.items()
    }
    return whole_of({f"model.{name}": each for name, each in state["model"].items()} | moments)


def forbid_unpickling():
    """Collectives pickle what they send, with a class that they have imported already."""

    def refuse(*_arguments, **_options):
        raise AssertionError("something was pickled or unpickled")

    torch.load = torch.save = pickle.load = pickle.loads = pickle.dump = refuse


def save_with_torchs_writers(folder):
    *_, state = training(0, 2)
    dcp.save(state, checkpoint_id=folder / "distcp")
    dcp.save(
        {"model": {name: tensor.clone() for name, tensor in state["model"].items()}},
        storage_writer=dcp.HuggingFaceStorageWriter(str(folder / "hf"), save_distributed=True),
    )
    with pytest.raises(dcp.CheckpointException, match=r"dcp.SavePlanner\(\)"):
        dcp.save(state, storage_writer=ours.StorageWriter(folder / "never"))
    expected = tensors_of(state)
    if dist.get_rank() == 0:
        tensorkeep.torch.save_file(
            {name: each.clone() for name, each in expected.items()}, folder / "expected.safetensors"
        )


def save_without_pickle(folder):
    forbid_unpickling()

    def options(name):
        return {"storage_writer": ours.StorageWriter(folder / name), "planner": ours.SavePlanner()}

    dcp.save(training(5, 1)[2], **options("ours"))
    *_, state = training(0, 2)
    dcp.save(state, **options("ours"))
    pending = dcp.async_save(state, **options("async"))
    for tensor in state["model"].values():
        tensor.zero_()
    pending.result()

    # Neither replaces the checkpoint nor makes one.
    state[f"of rank {dist.get_rank()}"] = (lambda: 0) if dist.get_rank() == 2 else 0
    for name in ("ours", "never"):
        with pytest.raises(dcp.CheckpointException, match="of rank 2"):
            dcp.save(state, **options(name))


def load_without_pickle(folder):
    forbid_unpickling()
    expected = load_file(folder / "expected.safetensors")
    for name in ("ours", "async"):
        model, optimizer, state = training(1, 1)
        dcp.load(
            state, storage_reader=ours.StorageReader(folder / name), planner=ours.LoadPlanner()
        )
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        assert_same(tensors_of(state), expected)
        assert state["progress"] == {"step": 0, "seen": (0, "x", None)}
        assert optimizer.param_groups[0]["betas"] == (0.8, 0.9)
    for name in ("hf", "distcp"):
        state = {"model": training(1, 1)[2]["model"]}
        dcp.load(state, storage_reader=ours.StorageReader(folder / name))
        assert_same(
            whole_of(state["model"]), {key: expected[f"model.{key}"] for key in state["model"]}
        )
    with pytest.raises(dcp.CheckpointException, match=r"dcp.LoadPlanner\(\)"):
        dcp.load({"progress": {"step": 0}}, storage_reader=ours.StorageReader(folder / "ours"))


def failing_on_rank_1(folder, stage):
    """Return a writer whose disk fills up on rank 1, before or after it writes its file."""

    class Failing(ours.StorageWriter):
        def write_data(self, plan, planner):
            if dist.get_rank() != 1:
                return super().write_data(plan, planner)
            if stage == "after":
                super().write_data(plan, planner)
            raise OSError(28, "No space left on device")

    return Failing(folder)


def saves_are_all_or_nothing(folder):
    rank = dist.get_rank()

    def state_at(step, *more):
        state = {name: torch.full([3], step) for name in ("shared", f"own{rank}")}
        return state | {name: torch.full([2], step) for name in more if rank == 0}

    def assert_holds(path, step, *more):
        loaded = tensorkeep.open(path, "pt").load()
        found = {name: each.unique().tolist() for name, each in loaded.items()}
        assert found == {name: [step] for name in ("shared", "own0", "own1", *more)}
        dist.barrier()

    def in_background(*arguments, **options):
        dcp.async_save(*arguments, **options).result()

    for number, (base, save, caching, lowest, flatten) in enumerate(
        itertools.product(
            (ours.SavePlanner, dcp.DefaultSavePlanner), (dcp.save, in_background), *[(1, 0)] * 3
        )
    ):
        path = folder / f"options-{number}"
        # torch keeps cached plans by the name of the planner's class.
        planner = functools.partial(
            type(f"Planner{number}", (base,), {}),
            enable_plan_caching=caching,
            dedup_save_to_lowest_rank=lowest,
            flatten_state_dict=flatten,
            flatten_sharded_tensors=flatten,
        )
        writer = ours.StorageWriter(path, durable=False)
        # Only rank 0's plan changes with "more", so rank 1 goes on with a cached one.
        for step, more in (1, ()), (2, ()), (3, ("more",)):
            save(state_at(step, *more), storage_writer=writer, planner=planner())
            for stage in "before", "after":
                failing = failing_on_rank_1(path, stage)
                with pytest.raises(dcp.CheckpointException, match="No space"):
                    save(state_at(9, *more), storage_writer=failing, planner=planner())
                assert_holds(path, step, *more)
        save(state_at(4), storage_writer=writer, planner=planner())
        assert len(list(path.iterdir())) == 3
        assert_holds(path, 4)


def a_rank_alone_cannot_replace_a_checkpoint_with_its_part(folder):
    path, mesh = folder / "alone", init_device_mesh("cpu", (dist.get_world_size(),))

    def save(step, **options):
        state = {"w": DTensor.from_local(torch.full([2], step), mesh, [Shard(0)])}
        dcp.save(state, storage_writer=ours.StorageWriter(path), **options)

    save(1)
    with pytest.raises(ValueError, match="needs collectives"):
        save(2, use_collectives=False)
    with pytest.raises(dcp.CheckpointException, match="wrote 2 of the 4 values of tensor 'w'"):
        save(3, no_dist=True)
    dist.barrier()
    assert tensorkeep.open(path)["w"].load().tolist() == [1] * 4


@with_and_without_an_exchange
def listed_shards_are_cast_and_cut_as_alone(folder):
    files = sorted((folder / "listed").glob("*.safetensors"))
    place = dist.get_rank(), dist.get_world_size()
    alone = load_rank(FIXTURES / "gptq-4", {"layer.weight": 0}, *place, dtype="bfloat16")
    assert_same(load_rank(files, {"layer.weight": 0}, group=world(), dtype="bfloat16"), alone)


def run_programs(rank, meeting_place=None):
    size = int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", meeting_place, rank=rank, world_size=size)
    for program in sys.argv[2:]:
        globals()[program](Path(sys.argv[1]))
        dist.barrier()
    dist.destroy_process_group()


def fork_ranks():
    """Most of a rank's time would go into imports, which forked ranks share."""
    import torch._dynamo

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            run_programs,
            (f"file://{scratch}/store",),
            int(os.environ["WORLD_SIZE"]),
            start_method="fork",
        )


if __name__ == "__main__":
    if "RANK" in os.environ:
        run_programs(int(os.environ["RANK"]))
    else:
        fork_ranks()
