"""DeepSpeed's CPU build saves, on real ranks: `make test-deepspeed`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tensorkeep
from support import assert_same

pytest.importorskip("deepspeed")

import zero_training  # puts the fixtures' scripts on the path
from local_ranks import launch
from make_deepspeed import CASES, joined_by_deepspeed

REDIRECTED = ["-m", "tensorkeep.run", "--torch"]
ALLOWED = [*REDIRECTED, "--allow", "deepspeed.*"]


def joined(path):
    return tensorkeep.open(path, "pt").load()


def test_every_case_equals_zero_to_fp32(tmp_path):
    script = Path(__file__).parents[1] / "fixtures" / "make_deepspeed.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True)
    for name in CASES.keys() - {"stage1-bf16-optimizer"}:
        ours = joined(tmp_path / name)
        if name.startswith("stage1"):
            del ours["frozen.weight"], ours["frozen.bias"]
        assert_same(ours, joined_by_deepspeed(tmp_path / name))


@pytest.mark.parametrize("first", [[], REDIRECTED], ids=["pickles", "saved states"])
def test_a_run_resumes_bit_for_bit_under_the_redirect(first, tmp_path):
    launch(2, *first, zero_training.__file__, "interrupted", tmp_path)
    launch(2, *ALLOWED, zero_training.__file__, "resumed", tmp_path)
    for name in zero_training.RESUMED:
        assert_same(joined(tmp_path / "resumed" / name), joined(tmp_path / "whole" / name))
        files = list((tmp_path / "resumed" / name).glob("*/*.pt"))
        assert {file.read_bytes()[8:9] for file in files} == {b"{"}  # safetensors


def test_a_trainers_checkpoint_computes_what_the_engine_did(tmp_path):
    import transformers

    launch(3, *REDIRECTED, zero_training.__file__, "trainer", tmp_path)
    tensorkeep.convert(tmp_path / "checkpoint-2", tmp_path / "out", tied="drop")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    logits = model(torch.arange(5)[None]).logits
    torch.testing.assert_close(logits, joined(tmp_path / "logits.pt")["logits"])


def test_experts_and_pipelines_are_refused(tmp_path):
    launch(2, zero_training.__file__, "other_parallelism", tmp_path)
    for kind in ("expert", "pipeline"):
        with pytest.raises(tensorkeep.SafetensorError, match=f"{kind} parallelism"):
            tensorkeep.open(tmp_path / kind)
