"""Every command line of the first release ends as it did, and prints the same JSON fields."""

import json
from pathlib import Path

import pytest
from cli_runs import make_inputs, run, types_in

RELEASED = json.loads((Path(__file__).parent / "cli.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    inputs = tmp_path_factory.mktemp("inputs")
    make_inputs(inputs)
    return inputs


@pytest.mark.parametrize("line", RELEASED)
def test_a_released_command_line_gives_the_same_result(line, folder):
    released, done = RELEASED[line], run(line, folder)
    assert done.returncode == released["status"], done.stderr
    if "text" in released:
        assert done.stdout == released["text"]
    if "json" in released:
        types = types_in(done.stdout)
        for path, kinds in released["json"].items():
            assert path in types
            assert types[path] <= set(kinds), path
