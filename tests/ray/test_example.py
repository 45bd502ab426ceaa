"""The Ray example, on a local cluster. `make test-all` runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from tensorkeep.torch import save_sharded

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/ray/load_shares.py"


def test_each_actor_loads_its_share(tmp_path):
    rows = torch.tensor([1.0, 10.0]).repeat_interleave(2)[:, None].expand(4, 4)
    tensors = {f"model.layers.0.self_attn.{part}_proj.weight": rows.clone() for part in "qkvo"}
    save_sharded(tensors | {"model.embed_tokens.weight": rows.clone()}, tmp_path)
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "llama", "num_attention_heads": 2})
    )
    local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run(
        [sys.executable, EXAMPLE, tmp_path],
        env=os.environ | local,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert (
        "rank 0: 5 tensors, 160 bytes, sum 76\nrank 1: 5 tensors, 160 bytes, sum 364" in done.stdout
    )
