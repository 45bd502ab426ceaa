"""What the plug-in cannot do is an error, and only for those who ask for its format."""

import importlib
import subprocess
import sys

import pytest
from comparing import OURS, default, ours_with, parameters_of
from ranks import SERVER, RankError, load

READER_FLAGS = {
    "vllm": [("--safetensors-load-strategy", "eager"), ("--pt-load-map-location", "cuda")],
    "sglang": [
        ("--weight-loader-prefetch-checkpoints",),
        ("--weight-loader-drop-cache-after-load",),
    ],
}[SERVER]
SWITCH = {"vllm": "enable_weights_track", "sglang": "skip_experts"}[SERVER]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_threads": 4}, "unknown option 'num_threads'; the options are device, format"),
        ({"device": "gpu0"}, "device gpu0 is invalid"),
        ({"format": "gguf"}, "format must be one of auto, "),
        ({SWITCH: "no"}, f"{SWITCH} must be true or false"),
    ],
)
def test_a_bad_option_is_named(models, options, message):
    with pytest.raises(RankError, match=f"ValueError: --model-loader-extra-config.*{message}"):
        load(models / "dense", *ours_with(**options))


@pytest.mark.parametrize("flag", READER_FLAGS, ids=lambda flag: flag[0])
def test_a_flag_for_the_servers_own_reader_is_refused(models, flag):
    with pytest.raises(RankError, match=f"cannot follow {flag[0]}"):
        load(models / "dense", *OURS, *flag)


def test_a_revision_is_refused_with_a_url(web):
    with pytest.raises(RankError, match="--revision does not apply to a URL"):
        load(f"{web.url}/models/dense/", *OURS, "--revision", "v2")


def change_the_default_loader():
    loader_class = importlib.import_module(f"{SERVER}_rank").DefaultModelLoader
    original = loader_class._get_weights_iterator
    loader_class._get_weights_iterator = lambda self, source: iter(original(self, source))


def test_other_internals_break_only_our_format(models):
    folder = models / "dense"
    assert parameters_of(load(folder, before=change_the_default_loader)) == default(folder)
    with pytest.raises(RankError, match="tensorkeep does not work with this release of"):
        load(folder, *OURS, before=change_the_default_loader)


def test_the_entry_point_imports_nothing_heavy_and_survives_a_failed_import():
    program = f"""
import sys
from tensorkeep._serving.{SERVER}_plugin import register
assert not {{"torch", "numpy", "{SERVER}"}} & set(sys.modules)
sys.modules["{SERVER}"] = None
register()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
