"""Any value under any key gives a result or a worded error, in each use of the table."""

import contextlib
import json
import random
import warnings

import gguf
import pytest

import tensorkeep
from family_support import FAMILIES, tiny_family
from tensorkeep import SafetensorError

ODD = [
    None,
    0,
    1,
    3,
    -1,
    2**31 - 1,
    2**40,
    0.5,
    1e300,
    True,
    "x",
    "\x1b[2J",
    [],
    [0],
    [[]],
    {"a": 1},
]
ODD_NUMBERS = ["0", "1", "3", "4096", "2147483647", "4294967295"]
ONE_OF_EACH = list({case.model_type: name for name, case in FAMILIES.items()}.values())
ROUNDS = 12


@contextlib.contextmanager
def result_or_worded_error(what):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except SafetensorError as error:
        assert str(error).isprintable(), what  # noqa: PT017
    except Exception as error:
        pytest.fail(f"{what}: {error!r}")


def places_in(settings):
    for key, value in settings.items():
        yield settings, key
        if isinstance(value, dict):
            yield from places_in(value)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_damaged_config_or_key_never_crashes(name, tmp_path):
    folder, path = tmp_path / "m", tmp_path / "a.gguf"
    tiny_family(folder, name)
    choose = random.Random(name).choice
    if FAMILIES[name].has_gguf:
        tensorkeep.convert(folder, path, durable=False)
    original = (folder / "config.json").read_text()
    for _ in range(ROUNDS):
        config = json.loads(original)
        settings, key = choose(list(places_in(config)))
        settings[key] = choose(ODD)
        (folder / "config.json").write_text(json.dumps(config))
        for output, options in [("b.gguf", {}), ("b/", {"quantize": "nf4"})]:
            with result_or_worded_error((key, settings[key], output)):
                tensorkeep.convert(folder, tmp_path / output, dry_run=True, **options)
        with result_or_worded_error((key, settings[key], "plan")):
            tensorkeep.plan_for(folder)

    if not FAMILIES[name].has_gguf:
        return
    fields = gguf.GGUFReader(path).fields
    keys = [
        key for key in fields if key.startswith(fields["general.architecture"].contents() + ".")
    ]
    for _ in range(ROUNDS // 2):
        change = {choose(keys): choose(ODD_NUMBERS)}
        with result_or_worded_error(change):
            other = tmp_path / "c.gguf"
            tensorkeep.convert(path, other, metadata=change, force=True, durable=False)
            tensorkeep.convert(other, tmp_path / "c/", layout="transformers", dry_run=True)
