"""The options of `--model-loader-extra-config`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorkeep._errors import SafetensorError
from tensorkeep._frameworks import parse_device
from tensorkeep._serving import LOAD_FORMAT


@dataclass(frozen=True)
class Options:
    device: str | int
    #: The server's own load format, which chooses among the files of a folder.
    format: str
    #: The server's true-or-false options that were given.
    switches: dict[str, bool]


def parse_options(given: object, formats: Sequence[str], switches: Sequence[str]) -> Options:
    if not isinstance(given, Mapping):
        raise _invalid(f"expected a JSON object, not {given!r}")
    known = ["device", "format", *switches]
    for name, value in given.items():
        if name not in known:
            raise _invalid(f"unknown option {name!r}; the options are {', '.join(known)}")
        if name in switches and not isinstance(value, bool):
            raise _invalid(f"{name} must be true or false, not {value!r}")
    format = given.get("format", "auto")
    if format not in formats:
        raise _invalid(f"format must be one of {', '.join(formats)}, not {format!r}")
    try:
        device = parse_device(str(given.get("device", "cpu")), current=True)
    except SafetensorError as error:
        raise _invalid(str(error)) from None
    return Options(device, format, {name: given[name] for name in switches if name in given})


def refuse_flags(flags: Mapping[str, object]) -> None:
    """Raise if any of these flags, which tune the server's own reader, is set."""
    if chosen := [flag for flag, is_set in flags.items() if is_set]:
        raise ValueError(
            f"--load-format {LOAD_FORMAT} reads the files itself, so it cannot follow "
            f"{' or '.join(chosen)}. Remove that, or choose another load format"
        )


def _invalid(cause: str) -> ValueError:
    return ValueError(f"--model-loader-extra-config for --load-format {LOAD_FORMAT}: {cause}")
