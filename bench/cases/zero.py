"""Joining a checkpoint of DeepSpeed's ZeRO."""

import os
import subprocess
import sys
from pathlib import Path

import inputs
from case import CLI, Case, Contender, Digest, digest_tensors
from meter import Meter

_ROOT = Path(__file__).parents[2]
_DEEPSPEED = _ROOT / "build" / "deepspeed"
_WITH_DEEPSPEED = ["env", "DS_ACCELERATOR=cpu", f"PYTHONPATH={_DEEPSPEED}:{_ROOT}/tests/fixtures"]

_TRAIN = """
import sys, torch, local_ranks
from make_deepspeed import engine_for, join_world

def layers():
    blocks = [torch.nn.TransformerEncoderLayer(1024, 16, 4096) for _ in range(12)]
    return torch.nn.Sequential(torch.nn.Embedding(16384, 1024), *blocks)

join_world()
small = {"reduce_bucket_size": 2**23, "stage3_prefetch_bucket_size": 0}
engine = engine_for({"stage": 3} | small, {}, layers)
engine.backward(engine(torch.randint(16384, (4, 2))).square().mean())
engine.step()
engine.save_checkpoint(sys.argv[1])
local_ranks.leave_ranks()
"""
_LAUNCH = "import sys, local_ranks; local_ranks.launch(2, '-c', *sys.argv[1:])"
# Runs the script as it is, and then makes its output as durable as ours.
_AND_SYNC = 'out=$1; shift; "$@" >&2 && sync "$out"/* "$out"'


@inputs.kept_as("zero-3")
def zero_3(path: Path) -> None:
    """On two ranks, 168 million f32 weights and their two moments make 2.02 GB."""
    subprocess.run([*_WITH_DEEPSPEED, sys.executable, "-c", _LAUNCH, _TRAIN, path], check=True)


def _digest_of(folder: Path) -> Digest:
    def digest() -> str:
        import tensorkeep

        return digest_tensors(tensorkeep.open(folder, "pt").load())

    return digest


def join(meter: Meter) -> Digest:
    meter.run([CLI, "convert", meter.source, f"{meter.output}{os.sep}"])
    return _digest_of(meter.output)


def _zero_to_fp32(*options: str) -> Contender:
    def run(meter: Meter) -> Digest:
        script: list[str | Path] = [sys.executable, meter.source / "zero_to_fp32.py"]
        command = [*_WITH_DEEPSPEED, *script, meter.source, meter.output, *options]
        meter.run(["sh", "-c", _AND_SYNC, "sh", meter.output, *command])
        return _digest_of(meter.output)

    return run


CASES = [
    Case(
        "join-zero",
        "Join a ZeRO-3 checkpoint, 2 GB with Adam state, whole process",
        zero_3,
        join,
        {
            "`zero_to_fp32.py` and `sync`": _zero_to_fp32(),
            "the same with `--safe_serialization`": _zero_to_fp32("--safe_serialization"),
        },
        "8x; 256 MB",
        why_skipped=lambda: None if _DEEPSPEED.exists() else "`make bench` installs DeepSpeed",
    )
]
