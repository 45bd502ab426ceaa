"""Experts with their inputs first, in matrices larger than a tile, are not read in tiny pieces."""

from pathlib import Path

import pytest
import torch
import transformers

import tensorkeep
from family_support import FAMILIES, distance
from quantized_support import train_bpe
from tensorkeep.torch import load_file

pytestmark = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="reads are not counted")

SIZES = {"num_hidden_layers": 1, "num_local_experts": 2, "hidden_size": 256}


@pytest.fixture
def weights(tmp_path):
    settings = FAMILIES["llama4_text"].settings | SIZES | {"intermediate_size": 4608}
    torch.manual_seed(0)
    model = transformers.Llama4ForCausalLM(transformers.Llama4TextConfig(**settings))
    model.save_pretrained(tmp_path / "model")
    train_bpe(tmp_path / "model")
    return model.state_dict()


def reads_so_far():
    lines = Path("/proc/self/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["syscr"])


def convert_in_few_reads(source, target, **options):
    before = reads_so_far()
    tensorkeep.convert(source, target, durable=False, **options)
    assert reads_so_far() - before < 4608


def test_fp8_experts_go_to_gguf_and_come_back(weights, tmp_path):
    tensorkeep.convert(tmp_path / "model", tmp_path / "fp8", quantize="fp8", durable=False)
    convert_in_few_reads(tmp_path / "fp8", tmp_path / "a.gguf", quantize="Q8_0")
    convert_in_few_reads(tmp_path / "a.gguf", tmp_path / "back", layout="transformers")
    found = load_file(tmp_path / "back/model.safetensors")
    for name, expected in weights.items():
        assert distance(found[name], expected) < 0.04, name
