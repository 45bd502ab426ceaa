"""What a worker of `vllm serve` does, from its command line until it has loaded the model."""

from unittest.mock import patch

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.model_executor.model_loader import DefaultModelLoader, base_loader, get_model
from vllm.utils.argparse_utils import FlexibleArgumentParser

__all__ = ["DefaultModelLoader", "load"]


def load(model, flags, rank, ranks, port):
    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    arguments = parser.parse_args(["serve", model, "-tp", str(ranks), "--enforce-eager", *flags])
    arguments.model = arguments.model_tag
    # The CPU platform insists on a build of Triton that PyPI lacks, and that loading never calls.
    with patch("vllm.triton_utils.HAS_TRITON", True):
        config = AsyncEngineArgs.from_cli_args(arguments).create_engine_config()
    # This step repacks the loaded weights for kernels, which this build does not have.
    base_loader.process_weights_after_loading = lambda *_: None
    torch.accelerator.empty_cache = lambda: None  # as vLLM's CPU worker does
    with set_current_vllm_config(config):
        init_distributed_environment(ranks, rank, f"tcp://127.0.0.1:{port}", rank, "gloo")
        ensure_model_parallel_initialized(ranks, 1)
        return get_model(vllm_config=config), config.model_config.served_model_name
