"""The entry point in `sglang.srt.plugins`, which every process of SGLang calls."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from tensorkeep import _native
from tensorkeep._serving import LOAD_FORMAT, unsupported


@functools.cache
def register() -> None:
    """Leave SGLang's loaders unimported and unchanged until the format is asked for."""
    failure = None
    try:
        from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

        register_resolution_hook("handle_model_source_paths")(_resolve_url)
    except Exception as error:
        failure = error
    try:
        from sglang.srt.server_args import add_load_format_choices

        _wrap_load_config(failure)
        add_load_format_choices([LOAD_FORMAT])
    except Exception:
        # SGLang then refuses the format as one that it does not know.
        logging.getLogger(__name__).debug("SGLang's LoadConfig is not as expected", exc_info=True)


def _is_ours(load_format: object) -> bool:
    return isinstance(load_format, str) and load_format.lower() == LOAD_FORMAT


def _wrap_load_config(failure: Exception | None) -> None:
    """SGLang's formats are a closed enumeration, so ours becomes one of them when it is checked."""
    from sglang.srt.configs.load_config import LoadConfig

    original = LoadConfig._verify_load_format

    @functools.wraps(original)
    def verify_load_format(self: Any) -> None:
        if _is_ours(self.load_format):
            if failure:
                raise unsupported("SGLang", failure) from failure
            try:
                from tensorkeep._serving.sglang_loader import adopt
            except (ImportError, AttributeError) as error:
                raise unsupported("SGLang", error) from error
            adopt(self)
        original(self)

    LoadConfig._verify_load_format = verify_load_format


def _resolve_url(server_args: Any, previous: Callable[[Any], None]) -> None:
    if _is_ours(getattr(server_args, "load_format", None)):
        _use_mirror(server_args)
    previous(server_args)


def _use_mirror(server_args: Any) -> None:
    from sglang.srt.arg_groups.model_override_base import resolving_view
    from sglang.srt.arg_groups.overrides import declare_resolution

    from tensorkeep._serving.mirror import mirror, name_of

    given = resolving_view(server_args)
    if not _native.is_url(url := given.model_path):
        return
    changes = {"model_path": mirror(url, given.revision)}
    if given.tokenizer_path == url:
        changes["tokenizer_path"] = changes["model_path"]
    if given.served_model_name is None:
        changes["served_model_name"] = name_of(url)  # SGLang refuses a name with a colon
    declare_resolution(server_args, LOAD_FORMAT, **changes)
