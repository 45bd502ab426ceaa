"""What a scheduler of `sglang serve` does, from its command line until it has loaded the model."""

# ruff: noqa: E402
import absent_packages

absent_packages.provide()

from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import bootstrap
from sglang.srt.model_executor.model_runner_components.load_model_utils import (
    build_model_selection_load_config,
)
from sglang.srt.model_loader import get_model
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import SpawnRanks, get_serving, publish
from sglang.srt.server_args import prepare_server_args

__all__ = ["DefaultModelLoader", "load"]


def load(model, flags, rank, ranks, port):
    load_plugins()
    arguments = prepare_server_args(
        ["--model-path", model, "--device", "cpu", "--tp-size", str(ranks), *flags]
    )
    publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=rank, gpu_id=rank))
    config = ModelConfig.from_server_args(arguments)
    bootstrap.init_parallel_runtime(server_args=arguments, device="cpu", dist_port=port)
    bootstrap.init_layer_runtime(model_config=config)
    # This step repacks the loaded weights for kernels, which are not installed.
    DefaultModelLoader.postprocess_weights = staticmethod(lambda *_: None)
    loaded = get_model(
        model_config=config,
        load_config=build_model_selection_load_config(None),
        device_config=DeviceConfig("cpu"),
    )
    return loaded, get_serving().served_model_name
