"""The entry point in `vllm.general_plugins`, which every process of vLLM calls."""

import functools
import logging
from typing import Any

from tensorkeep import _native
from tensorkeep._serving import LOAD_FORMAT, unsupported


@functools.cache
def register() -> None:
    """Never raise: vLLM would then fail to start with any load format."""
    failure = None
    try:
        from vllm.model_executor.model_loader import register_model_loader

        from tensorkeep._serving.vllm_loader import TensorkeepLoader

        register_model_loader(LOAD_FORMAT)(TensorkeepLoader)
    except Exception as error:
        failure = error
    try:
        _wrap_engine_arguments(failure)
    except Exception:
        logging.getLogger(__name__).debug("vLLM's EngineArgs is not as expected", exc_info=True)


def _wrap_engine_arguments(failure: Exception | None) -> None:
    """vLLM reads a model's config before it makes a loader, and has no hook for that."""
    from vllm.engine.arg_utils import EngineArgs

    original = EngineArgs.create_engine_config

    @functools.wraps(original)
    def create_engine_config(self: Any, *args: Any, **kwargs: Any) -> Any:
        if str(getattr(self, "load_format", "")).lower() == LOAD_FORMAT:
            if failure:
                raise unsupported("vLLM", failure) from failure
            _prepare(self)
        return original(self, *args, **kwargs)

    EngineArgs.create_engine_config = create_engine_config


def _prepare(arguments: Any) -> None:
    from tensorkeep._serving.mirror import mirror
    from tensorkeep._serving.vllm_loader import checked_options

    checked_options(arguments.create_load_config())  # before any worker starts
    if _native.is_url(url := arguments.model):
        arguments.model = mirror(url, arguments.revision)
        arguments.served_model_name = arguments.served_model_name or _native.without_secrets(url)
        if arguments.tokenizer == url:
            arguments.tokenizer = arguments.model
