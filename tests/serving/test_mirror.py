"""The local folder that stands for a model at a URL."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors

from tensorkeep._serving.mirror import mirror, url_behind


def serve_settings(web, settings):
    name = "models/fp8/config.json"
    config = json.loads(web.files[name]) | {"quantization_config": settings}
    web.files[name] = json.dumps(config).encode()
    return web.files[name]


def test_it_has_the_config_unchanged_and_no_values(models, web):
    url = f"{web.url}/models/fp8/"
    web.files["models/fp8/tokenizer.json"] = b"{}"
    folder = Path(mirror(url))
    names = {file.name for file in folder.iterdir()}
    assert names == {"config.json", "tokenizer.json", "model.safetensors", "tensorkeep.url"}
    assert (folder / "config.json").read_bytes() == (models / "fp8/config.json").read_bytes()
    assert url_behind(str(folder / "model.safetensors")) == url
    with pytest.raises(safetensors.SafetensorError, match="incomplete metadata"):
        safetensors.safe_open(folder / "model.safetensors", "pt")


def test_it_is_reused_until_the_config_changes(web):
    url = f"{web.url}/models/dense/"
    first = mirror(url)
    assert mirror(url) == first
    web.files["models/dense/config.json"] += b"\n"
    assert mirror(url) != first


def test_a_password_is_not_in_its_name_or_readable_by_others(web):
    folder = Path(mirror(f"{web.url}/models/dense/".replace("//", "//me:secret@")))
    assert folder.name.startswith("dense-")
    assert "secret" not in str(folder)
    assert folder.stat().st_mode & 0o077 == 0


def test_a_copy_elsewhere_leads_to_no_url(web, tmp_path):
    copy = shutil.copytree(mirror(f"{web.url}/models/dense/"), tmp_path / "downloaded")
    assert url_behind(str(copy / "model.safetensors")) is None


def test_weights_without_a_config_are_refused(web):
    with pytest.raises(ValueError, match=r"has no config\.json"):
        mirror(f"{web.url}/models/secondary/")


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "fp8", "modules_to_not_convert": ["lm_head", "model.layers.0.mlp"]},
        {"quant_method": "gptq", "bits": 4, "dynamic": {"+:model.layers.0.*": {"bits": 8}}},
        {"quant_method": "modelopt", "quantized_layers": {"model.layers.0.mlp.up_proj": {}}},
        {"quant_method": "auto-round", "extra_config": {"model.layers.0.mlp.up_proj": {"bits": 8}}},
        {
            "quant_method": "compressed-tensors",
            "config_groups": {"a": {"targets": ["Linear", "re:.*up_proj$"]}},
            "ignore": ["lm_head"],
        },
        {
            "quant_method": "compressed-tensors",
            "config_groups": {"a": {"targets": ["model.layers.0.mlp.up_proj"]}},
        },
        {"quant_method": "not known yet", "model.layers.0.mlp.up_proj": {"bits": 8}},
    ],
    ids=lambda settings: settings["quant_method"],
)
def test_settings_that_name_modules_are_kept(web, settings):
    config = serve_settings(web, settings)
    assert Path(mirror(f"{web.url}/models/fp8/"), "config.json").read_bytes() == config


def test_a_huge_file_is_left_out_with_a_warning(web, monkeypatch):
    monkeypatch.setattr("tensorkeep._serving.mirror._LARGEST_OTHER_FILE", 5000)
    web.files["models/dense/tokenizer.json"] = bytes(5001)
    with pytest.warns(UserWarning, match="tokenizer.json"):
        assert not Path(mirror(f"{web.url}/models/dense/"), "tokenizer.json").exists()
