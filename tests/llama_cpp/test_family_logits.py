"""Each family's export gives Transformers' logits in llama.cpp."""

import numpy as np
import pytest
from test_llama_cpp import PROMPT, run, tokens_of

import tensorkeep
from family_support import FAMILIES, distance, families_that, outputs_of, tiny_family

EXACT = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup", "-c", 256, "-t", 1]


def logits_of(path):
    saving = ["--save-logits", "--logits-output-dir", path.parent]
    run("llama-debug", "-m", path, "-p", PROMPT, *saving, *EXACT)
    return np.fromfile(path.parent / f"llamacpp-{path.stem}.bin", np.float32)


@pytest.mark.parametrize("name", families_that(lambda case: case.has_gguf and case.is_causal))
def test_a_family_gives_the_logits_of_transformers(name, tmp_path):
    model = tiny_family(tmp_path / "model", name)
    path = tmp_path / "model.gguf"
    tensorkeep.convert(tmp_path / "model", path, durable=False)
    expected = outputs_of(model, tokens_of(path, PROMPT))
    assert distance(logits_of(path), expected) < FAMILIES[name].tolerance

    # Every matrix whose rows are whole blocks is quantized, and llama.cpp still takes them all.
    tensorkeep.convert(tmp_path / "model", path, quantize="Q8_0", force=True, durable=False)
    assert distance(logits_of(path), expected) < 0.3
