"""SGLang's default loader, with tensorkeep reading the files. Importing this installs it.

A subclass would not do: SGLang makes default loaders of its own from the load config, for LoRA
adapters and ModelOpt checkpoints among others. So two of the class's methods are wrapped, and they
differ only for a config that asked for tensorkeep.
"""

import copy
import functools
import logging
from collections.abc import Callable
from typing import Any

from sglang.srt.configs.load_config import LoadFormat
from sglang.srt.hf_transformers.mistral_utils import is_mistral_native_checkpoint
from sglang.srt.model_loader.loader import DefaultModelLoader

from tensorkeep._serving.options import Options, parse_options, refuse_flags
from tensorkeep._serving.reader import NameRule, Weights, is_mirrored, read_weights
from tensorkeep._serving.rebinding import rebound
from tensorkeep._serving.sglang_experts import foreign_expert_rule

_logger = logging.getLogger(__name__)
_default_iterator = DefaultModelLoader._get_weights_iterator
_default_all_weights = DefaultModelLoader._get_all_weights


class _ExtraConfig(dict[str, bool]):
    """What SGLang sees of the extra config. It carries our options into copies of a load config."""

    options: Options


def adopt(load_config: Any) -> None:
    """Turn a config that names our format into one that SGLang accepts."""
    extra = _ExtraConfig(enable_multithread_load=False)
    extra.options = parse_options(
        load_config.model_loader_extra_config or {},
        formats=["auto", "safetensors", "mistral", "pt"],
        switches=["skip_experts"],
    )
    load_config.load_format, load_config.model_loader_extra_config = extra.options.format, extra


def _options_of(loader: Any) -> Options | None:
    extra = loader.load_config.model_loader_extra_config
    return extra.options if isinstance(extra, _ExtraConfig) else None


def _default_iterator_with(read: Callable[..., Weights] | None) -> Callable[..., Weights]:
    return rebound(_default_iterator, safetensors_weights_iterator=read, pt_weights_iterator=read)


@functools.wraps(_default_all_weights)
def _get_all_weights(self: Any, model_config: Any, model: Any) -> Any:
    options = _options_of(self)
    if options and options.switches.get("skip_experts", True):
        self = copy.copy(self)
        self._is_foreign_expert = foreign_expert_rule(model)
    return _default_all_weights(self, model_config, model)


@functools.wraps(_default_iterator)
def _get_weights_iterator(self: Any, source: Any, **kwargs: Any) -> Any:
    options = _options_of(self)
    if not options:
        return _default_iterator(self, source, **kwargs)
    loader = copy.copy(self)
    # SGLang makes this choice while it parses its arguments, and only for "auto".
    if options.format == "auto" and is_mistral_native_checkpoint(
        source.model_or_path, source.revision
    ):
        loader.load_config = copy.copy(self.load_config)
        loader.load_config.load_format = LoadFormat.MISTRAL
    # With a prefix or a draft layer, the names in the files are not those of the model.
    keeps_names = not source.prefix and self.load_config.draft_model_idx is None
    rules: list[NameRule | None] = []
    if keeps_names:
        rules.append(getattr(self, "_is_foreign_expert", None))

    def files_in_use(source: Any, files: list[str]) -> list[str]:
        """SGLang's filter cannot open a mirror, whose unused tensors are skipped by name."""
        if not is_mirrored(files):
            return list(self._select_safetensors_files(source=source, files=files))
        if keeps_names:
            rules.append(source.is_unused_weight)
        return files

    def read(
        files: list[str], prefetch: bool = False, drop_cache_after_load: bool = False, **_: object
    ) -> Weights:
        refuse_flags(
            {
                "--weight-loader-prefetch-checkpoints": prefetch,
                "--weight-loader-drop-cache-after-load": drop_cache_after_load,
            }
        )
        _logger.info("tensorkeep is reading %s to %s", source.model_or_path, options.device)
        return read_weights(files, options.device, rules)

    loader._select_safetensors_files = files_in_use
    return _default_iterator_with(read)(loader, source, **kwargs)


# Fails this import if SGLang's method has changed.
_default_iterator_with(None)
DefaultModelLoader._get_weights_iterator = _get_weights_iterator
DefaultModelLoader._get_all_weights = _get_all_weights
