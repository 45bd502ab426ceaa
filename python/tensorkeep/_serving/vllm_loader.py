"""vLLM's default loader, with tensorkeep reading the files."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from vllm.logger import init_logger
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight
from vllm.model_executor.model_loader.weight_utils import (
    _natural_sort_key,
    _shuffle_files,
    filter_safetensors_files_by_weight_name,
)

from tensorkeep._serving.options import Options, parse_options, refuse_flags
from tensorkeep._serving.reader import NameRule, Weights, is_mirrored, read_weights
from tensorkeep._serving.rebinding import rebound

# vLLM shows only the messages of loggers below its own.
_logger = init_logger("vllm.tensorkeep")


def checked_options(load_config: Any) -> Options:
    strategy = load_config.safetensors_load_strategy
    refuse_flags(
        {
            f"--safetensors-load-strategy {strategy}": strategy not in (None, "torchao"),
            "--pt-load-map-location": load_config.pt_load_map_location != "cpu",
        }
    )
    return parse_options(
        load_config.model_loader_extra_config,
        formats=["auto", "hf", "safetensors", "mistral", "pt"],
        switches=["enable_weights_track"],
    )


def _default_iterator_with(read: Callable[..., Weights] | None) -> Callable[..., Weights]:
    return rebound(
        DefaultModelLoader._get_weights_iterator,
        safetensors_weights_iterator=read,
        pt_weights_iterator=read,
        filter_safetensors_files_by_weight_name=_files_in_use,
    )


def _files_in_use(files: list[str], is_unused: NameRule) -> list[str]:
    """vLLM's filter cannot open a mirror, whose unused tensors are skipped by name instead."""
    if is_mirrored(files):
        return files
    return list(filter_safetensors_files_by_weight_name(files, is_unused))


# Fails this import if vLLM's method has changed.
_default_iterator_with(None)


class TensorkeepLoader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        options = checked_options(load_config)
        inner = copy.copy(load_config)
        inner.load_format, inner.model_loader_extra_config = options.format, options.switches
        super().__init__(inner)
        self._device = options.device

    def _get_weights_iterator(self, source: Any) -> Weights:
        if self.load_config.safetensors_load_strategy == "torchao":
            _logger.warning("vLLM's own reader loads this model, as it rebuilds torchao's tensors")
            weights: Weights = super()._get_weights_iterator(source)
            return weights
        return _default_iterator_with(functools.partial(self._read, source))(self, source)

    def _read(self, source: Any, files: list[str], *_: object, **__: object) -> Weights:
        """The other arguments repeat the load config, which `checked_options` has seen."""
        files = sorted(files, key=_natural_sort_key)
        if self.load_config.shuffle_safetensors_files:
            files = _shuffle_files(files)
        rules = [source.is_unused_weight] if is_mirrored(files) else []
        if (experts := self.local_expert_ids) is not None:
            rules.append(lambda name: should_skip_weight(name, experts))
        _logger.info("tensorkeep is reading %s to %s", source.model_or_path, self._device)
        return read_weights(files, self._device, rules)
