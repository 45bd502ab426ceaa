"""Every Python call that the first release accepted is still accepted, and means the same."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "python_api.json").read_text())


class Parameter(NamedTuple):
    kind: str
    name: str
    default: str

    @classmethod
    def parse(cls, text):
        kind, _, rest = text.partition(" ")
        name, _, default = rest.partition("=")
        return cls(kind, name, default)


def broken_calls(released, current):
    """Say how each call that fits the `released` parameters may not fit the `current` ones."""
    old, new = ([Parameter.parse(each) for each in side] for side in (released, current))
    by_position = [each for each in new if each.kind.startswith("positional")]
    by_keyword = {each.name: each for each in new if each.kind.endswith(("_or_keyword", "d_only"))}
    kept = set()
    for position, was in enumerate(old):
        if was.kind.startswith("var_"):
            if was.kind not in [each.kind for each in new]:
                yield f"{was.name} no longer takes any number of arguments"
            elif was.kind == "var_positional" and len(by_position) != position:
                yield f"{was.name} starts at another position"
            continue
        at_position = by_position[position] if position < len(by_position) else None
        now = at_position if was.kind == "positional_only" else by_keyword.get(was.name)
        kept.add(now)
        if now is None:
            yield f"{was.name} is gone"
        elif was.kind == "positional_or_keyword" and now != at_position:
            yield f"{was.name} is no longer argument {position}"
        elif was.default and now.default != was.default:
            yield f"{was.name} no longer defaults to {was.default}"
    for now in new:
        if now not in kept and not now.default and not now.kind.startswith("var_"):
            yield f"{now.name} is new and has no default"


def breaks(released, current):
    for key, was in released.items():
        now = current.get(key)
        if now is not None and key == "parameters":
            yield from broken_calls(was, now)
        elif now is not None and key in ("bases", "exports"):
            yield from (f"{each} is no longer among its {key}" for each in was if each not in now)
        elif now != was:
            yield f"{key} was {was} and is {now}"


@pytest.fixture(scope="module")
def current():
    # In a process of its own, as it replaces `safetensors` and mocks frameworks.
    command = [sys.executable, HERE / "describe_python.py", "--with-inherited"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_name_is_used_as_before(path, current):
    assert path in current
    assert list(breaks(RELEASED[path], current[path])) == []


def test_importing_everything_does_not_hide_the_built_in_open(current):
    assert "open" not in current["tensorkeep"]["exports"]


A, B, C = "positional_or_keyword a", "positional_or_keyword b=1", "keyword_only c=None"


@pytest.mark.parametrize(
    ("parameters", "is_compatible"),
    [
        ([A, B, C], True),
        ([A, B, "keyword_only new=0", C], True),
        ([A, B, "positional_or_keyword new=0", C], True),
        ([A + "=0", B, "positional_or_keyword c=None"], True),
        ([A, B], False),
        ([A, B, "var_keyword options"], False),
        ([A, B, C, "keyword_only new"], False),
        ([A, "positional_or_keyword new=0", B, C], False),
        ([A, "keyword_only b=1", C], False),
        ([A, "positional_or_keyword b=2", C], False),
        ([A, "positional_or_keyword b", C], False),
        (["positional_only a", B, C], False),
        (["positional_or_keyword renamed", B, C], False),
    ],
)
def test_only_changes_that_break_no_call_are_accepted(parameters, is_compatible):
    assert (not list(broken_calls([A, B, C], parameters))) == is_compatible


@pytest.mark.parametrize("fields", [["a"], ["b", "a"], ["a", "b", "new"]])
def test_a_named_tuple_cannot_change(fields):
    assert list(breaks({"fields": ["a", "b"]}, {"fields": fields}))
