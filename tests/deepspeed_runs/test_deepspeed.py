"""DeepSpeed's CPU build saves, on real ranks: `make test-deepspeed`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tensorkeep
from support import assert_same, run_cli
from tensorkeep.torch import load_state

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


@pytest.fixture(scope="module")
def redirected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redirected")
    launch(2, *REDIRECTED, zero_training.__file__, "interrupted", folder)
    return folder


@pytest.mark.filterwarnings("ignore:.*inert records")
def test_a_resume_that_does_not_allow_the_classes_is_exact_or_stops(redirected):
    launch(2, *REDIRECTED, zero_training.__file__, "resumed_without_classes", redirected)
    name = "stage1-bf16-optimizer"  # which has no loss scaler
    assert_same(joined(redirected / "without classes" / name), joined(redirected / "whole" / name))
    for name in ("stage2-f16", "stage3-bf16"):
        assert re.search(r"inert record.*--allow", (redirected / f"{name}-0.txt").read_text())
        # A save before the first step keeps what the records stood for.
        again, half = (
            load_state(max((redirected / each / name).glob("*/*optim_states.pt")))
            for each in ("saved again", "half")
        )
        scalers = [each["optimizer_state_dict"]["loss_scaler"] for each in (again, half)]
        assert repr(scalers[0]) == repr(scalers[1])


@pytest.mark.parametrize("name", ["stage2-f16", "stage3-bf16"])
def test_zero_to_fp32_reads_saved_states_under_the_redirect(name, redirected, tmp_path):
    folder = redirected / "whole" / name
    script = folder / "zero_to_fp32.py"
    subprocess.run([sys.executable, *ALLOWED, script, folder, tmp_path], check=True)
    assert_same(joined(tmp_path), joined(folder))


def test_only_mixed_and_incomplete_checkpoints_get_warnings(tmp_path):
    def warnings_of(folder):
        done = run_cli("inspect", folder)
        assert done.returncode == 0, done.stderr
        return "".join(line for line in done.stderr.splitlines() if "unpickling" not in line)

    launch(2, zero_training.__file__, "awkward", tmp_path)
    assert warnings_of(tmp_path / "reordered") == ""
    assert "lacks 'layer.base_layer'" in warnings_of(tmp_path / "excluded")
    for stage in (1, 2, 3):
        folder = tmp_path / f"stage{stage}"
        assert warnings_of(folder / "early") == warnings_of(folder) == ""
        for file in (folder / "early").glob("*model_states.pt"):
            shutil.copy(file, folder / "late")
        assert "mixes two saves" in warnings_of(folder)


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
