"""A model and its projector see in llama.cpp what they see in Transformers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tensorkeep
from family_support import distance, families_that, tiny_family
from quantized_support import edit_json

SEEING = ("gemma3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")


def image_for(model):
    """Random pixels, in a size that neither side changes."""
    tower = model.config.vision_config
    if hasattr(tower, "num_position_embeddings"):
        # For any other size, b9222 stretches the positions in another way than Transformers.
        height = width = int(tower.num_position_embeddings**0.5) * tower.patch_size
    elif hasattr(tower, "window_size"):
        # Several windows, and some that are not whole.
        height, width = 140, 196
    else:
        height = width = tower.image_size
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def seen_by_llama_cpp(folder, image, **options):
    path = folder.parent / "model.gguf"
    tensorkeep.convert(folder, path, durable=False, force=True, **options)
    image.tofile(pixels := folder.parent / "image.rgb")
    files = [Path(__file__).with_name("see_image.py"), path, path.with_name("mmproj-model.gguf")]
    command = [sys.executable, *files, pixels, str(image.shape[1]), str(image.shape[0])]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return json.loads(done.stdout)


def seen_by_transformers(model, folder, image, tokens):
    """The image's embeddings, and the last logits."""
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    # This kind needs no torchvision.
    processor = getattr(transformers, settings["image_processor_type"] + "Pil")
    inputs = dict(processor.from_pretrained(folder)(image, return_tensors="pt"))
    inputs.pop("num_crops", None)
    ids = torch.tensor([[model.config.image_token_id if at is None else at for at in tokens]])
    kinds = "mm_token_type_ids" if "image_grid_thw" in inputs else "token_type_ids"
    with torch.no_grad():
        seen = model.model.get_image_features(**inputs, return_dict=True)
        result = model(ids, **inputs, **{kinds: (ids == model.config.image_token_id).long()})
    last = seen.pooler_output[0]
    deeper = [torch.cat([*each]).view(last.shape) for each in seen.get("deepstack_features") or []]
    return torch.cat([last, *deeper], 1).flatten(), result.logits[0, -1]


@pytest.mark.parametrize("name", families_that(lambda case: case.model_type in SEEING))
def test_an_image_gives_the_embeddings_and_logits_of_transformers(name, tmp_path):
    folder = tmp_path / "model"
    model = tiny_family(folder, name)
    image = image_for(model)
    found = seen_by_llama_cpp(folder, image)
    embeddings, logits = seen_by_transformers(model, folder, image, found["tokens"])
    assert distance(found["embeddings"], embeddings) < 2e-3
    assert distance(found["logits"], logits) < 5e-3


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl", "qwen3_vl"])
@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "Q4_K_M"},
        {"quantize": "BF16"},
        {"quantize": "Q8_0", "dtype_for": {"v.*": "Q8_0", "mm.*": "Q8_0"}},
    ],
    ids=["F16", "BF16", "Q8_0"],
)
def test_a_projector_runs_in_each_type(name, options, tmp_path):
    folder = tmp_path / "model"
    model = tiny_family(folder, name)
    image = image_for(model)
    found = seen_by_llama_cpp(folder, image, **options)
    embeddings, _ = seen_by_transformers(model, folder, image, found["tokens"])
    assert distance(found["embeddings"], embeddings) < 0.08


def test_llama_cpp_ignores_the_epsilon_of_qwen2_5_vl(tmp_path):
    """When this fails, the export's note about `rms_norm_eps` can go."""
    folder = tmp_path / "model"
    image = image_for(tiny_family(folder, "qwen2_5_vl"))
    before = seen_by_llama_cpp(folder, image)["logits"]
    edit_json(folder / "config.json", lambda config: config["text_config"].update(rms_norm_eps=1))
    assert seen_by_llama_cpp(folder, image)["logits"] == before


@pytest.mark.parametrize("settings", [{"rescale_factor": 0.01}, {"do_normalize": False}])
def test_other_ways_to_scale_pixels_are_followed(settings, tmp_path):
    folder = tmp_path / "model"
    model = tiny_family(folder, "qwen3_vl")
    edit_json(folder / "preprocessor_config.json", lambda content: content.update(settings))
    image = image_for(model)
    found = seen_by_llama_cpp(folder, image)
    embeddings, _ = seen_by_transformers(model, folder, image, found["tokens"])
    assert distance(found["embeddings"], embeddings) < 2e-3
