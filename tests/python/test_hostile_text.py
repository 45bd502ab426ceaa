"""Text from a file stays text, whichever format holds it and whichever command shows it."""

import json
import pickle
import re
import warnings

import gguf
import numpy as np
import pytest
import torch

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch
from support import run_cli
from system_needs import IS_WINDOWS
from tensorkeep.numpy import save_file
from wire_support import field

HOSTILE = "a\x1b[2J\x9b\x7f\r\nFORGED\u202e\u2066\u200f\u061c\u2028\x85z"
# Windows takes no character below the space in a file's name.
FILE_NAME = re.sub("[\0-\x1f]", "", HOSTILE) if IS_WINDOWS else HOSTILE
ACTIVE = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]|\nFORGED")
LARGE = np.full((2, 2), 1e9, "f4")


def write_gguf(path):
    writer = gguf.GGUFWriter(path, HOSTILE)
    writer.add_array(HOSTILE, [HOSTILE])
    writer.add_tensor(HOSTILE, LARGE)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_onnx(path):
    tensor = field(1, 2) + field(1, 2) + field(2, 1) + field(8, HOSTILE) + field(9, LARGE.tobytes())
    notes = field(14, field(1, HOSTILE), field(2, HOSTILE))
    path.write_bytes(field(1, 8) + field(2, HOSTILE) + field(7, field(5, tensor)) + notes)


def write_pickle(path):
    name = HOSTILE.encode()
    call = (b"\x8c" + bytes([len(name)]) + name) * 2 + b"\x93)R."
    path.write_bytes(pickle.dumps({HOSTILE: LARGE, HOSTILE + "2": HOSTILE}) + b"\x80\x04" + call)


def write_folder(path):
    path.mkdir()
    save_file({HOSTILE: LARGE, HOSTILE + "2": LARGE}, path / FILE_NAME)
    index = {"weight_map": {HOSTILE: FILE_NAME}}
    (path / "model.safetensors.index.json").write_text(json.dumps(index))
    config = {"model_type": HOSTILE, "quantization_config": {"quant_method": HOSTILE}}
    (path / "config.json").write_text(json.dumps(config))
    (path / f"{FILE_NAME}.txt").write_text("notes")


WRITERS = {
    "safetensors": lambda path: save_file({HOSTILE: LARGE}, path, {HOSTILE: HOSTILE}),
    "torch": lambda path: torch.save(
        {HOSTILE: torch.tensor(LARGE), HOSTILE + "2": torch.eye(2).to_sparse()}, path
    ),
    "pickle": write_pickle,
    "gguf": write_gguf,
    "onnx": write_onnx,
    "csv": lambda path: path.write_bytes(f'"{HOSTILE[5:]}",b\n1,2\n3,4\n'.encode()),
    "folder": write_folder,
}


@pytest.fixture(params=WRITERS)
def hostile(request, tmp_path):
    path = tmp_path / f"{FILE_NAME}.{request.param}"
    WRITERS[request.param](path)
    return path


def test_no_command_prints_what_a_terminal_would_act_on(hostile, tmp_path):
    other, plan = tmp_path / "other", tmp_path / "plan.json"
    save_file({HOSTILE: LARGE + 1e8, HOSTILE + "3": LARGE}, other)
    plan.write_text('{"*": 0}')
    lenient = ["--skip-unsupported", "--force"]
    printed = ""
    for command, *rest in (
        ["inspect", "--all", "--stats"],
        ["inspect", "--dequantize"],
        ["verify"],
        ["hash", "--skip-unsupported"],
        ["scan"],
        ["metadata"],
        ["metadata", "--get", HOSTILE],
        ["diff", other, "--skip-unsupported"],
        ["convert", tmp_path / f"{HOSTILE}.out", "--dtype", "f16", *lenient],
        ["convert", tmp_path / "dry", "--dry-run", "--include", HOSTILE + "4"],
        ["convert", tmp_path / "fp8", "--quantize", "fp8", *lenient],
        ["convert", tmp_path / "a.gguf", *lenient],
        ["split", tmp_path / "ranks", "--tp", "3", "--plan", plan, *lenient],
        ["split", tmp_path / "ranks", *lenient],
        ["inspect", "--" + HOSTILE],
    ):
        for as_json in ([], ["--json"]):
            done = run_cli(command, hostile, *rest, *as_json)
            assert done.returncode in (0, 1, 2)
            assert not ACTIVE.search(done.stdout + done.stderr), done
            printed += done.stdout
            if as_json and done.stdout:
                json.loads(done.stdout)
    assert "FORGED" in printed


def test_pythons_errors_warnings_and_reprs_are_text_too(hostile, tmp_path):
    model = tensorkeep.open(hostile, skip_unsupported=True)
    shown = [*map(repr, model.values()), *model.skipped.values(), *model.unsafe_imports]
    for action in (
        lambda: tensorkeep.convert(hostile, tmp_path / "a", dtype="float16", force=True),
        lambda: tensorkeep.open(hostile, verify=True),
        lambda: tensorkeep.torch.load_model(torch.nn.Linear(2, 2), hostile),
        lambda: tensorkeep.torch.load_state(hostile),
        lambda: tensorkeep.torch.load_rank(hostile, {"*": 0}, 0, 3),
        lambda: tensorkeep.plan_for(hostile),
        lambda: tensorkeep.torch.save(dict.fromkeys(model, 3)),
        lambda: tensorkeep.numpy.save(dict.fromkeys(model, 3)),
        lambda: tensorkeep.torch.save(dict.fromkeys(model, torch.ones(1, device="meta"))),
    ):
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                action()
            except (tensorkeep.SafetensorError, RuntimeError, OSError, ValueError) as error:
                shown.append(str(error))
        shown += [str(each.message) for each in warned]
    assert any("FORGED" in text for text in shown)
    assert [text for text in shown if ACTIVE.search(text)] == []
