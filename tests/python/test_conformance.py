"""The conformance cases, from a path, from memory and through the command line."""

import base64
import json
import re
from pathlib import Path

import pytest
import safetensors

import tensorkeep
from support import flat_bytes, run_cli

SOURCE = Path(__file__).parents[1] / "fixtures" / "conformance" / "cases.jsonl"
CASES = [json.loads(line) for line in SOURCE.read_bytes().splitlines()]


def each_case(verdict):
    chosen = [case for case in CASES if case["verdict"] == verdict]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["name"])


@pytest.fixture
def content(case, path):
    path.write_bytes(base64.b64decode(case["file_base64"]))
    return path.read_bytes()


def assert_hinted(case, message, path):
    text = message.replace(str(path), "").lower()
    assert any(word in text for word in case.get("hint", [""]))


@each_case("accept")
def test_a_valid_file_gives_its_tensors_from_memory(case, content):
    found = {
        name: {"dtype": each["dtype"], "shape": each["shape"], "data_hex": each["data"].hex()}
        for name, each in tensorkeep.deserialize(content)
    }
    assert found == case["tensors"]


@each_case("accept")
@pytest.mark.usefixtures("content")
def test_a_valid_file_gives_its_tensors_from_a_path(case, backend, path):
    with tensorkeep.safe_open(path, "pt", backend=backend) as file:
        assert file.metadata() == case["metadata"]
        assert file.keys() == sorted(case["tensors"])
        for name, expected in case["tensors"].items():
            dtype, shape, lazy = expected["dtype"], expected["shape"], file.get_slice(name)
            assert (lazy.get_dtype(), lazy.get_shape()) == (dtype, shape)
            unpaired = dtype == "F4" and shape[-1] % 2
            if dtype.startswith("F6_") or unpaired or max(shape, default=0) >= 1 << 32:
                with pytest.raises(tensorkeep.SafetensorError):
                    file.get_tensor(name)
            else:
                assert flat_bytes(file.get_tensor(name)).tobytes().hex() == expected["data_hex"]


@each_case("accept")
@pytest.mark.usefixtures("content")
def test_a_valid_file_passes_verify_and_can_be_inspected(case, path):
    assert run_cli("verify", path).returncode == 0
    assert run_cli("inspect", path).returncode == 0
    report = json.loads(run_cli("inspect", "--json", path).stdout)
    assert report["metadata"] == case["metadata"]
    assert {each["name"]: each["shape"] for each in report["tensors"]} == {
        name: each["shape"] for name, each in case["tensors"].items()
    }


@each_case("reject")
def test_an_invalid_file_is_refused_everywhere(case, content, path):
    with pytest.raises(tensorkeep.SafetensorError) as from_memory:
        tensorkeep.deserialize(content)
    with pytest.raises(tensorkeep.SafetensorError) as from_path:
        tensorkeep.safe_open(path, "np")
    verified = run_cli("verify", path)
    assert (verified.returncode, verified.stdout) == (1, "")
    for message in (str(from_memory.value), str(from_path.value), verified.stderr):
        assert_hinted(case, message, path)


# The reference accepts conflicting names, or objects to something else about them.
@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["verdict"] == "reject" and "conflict" not in case["name"]],
    ids=lambda case: case["name"],
)
def test_the_error_starts_with_the_phrase_of_the_reference(content, path):
    for load in (lambda api: api.deserialize(content), lambda api: api.safe_open(path, "np")):
        with pytest.raises(safetensors.SafetensorError) as theirs:
            load(safetensors)
        with pytest.raises(tensorkeep.SafetensorError) as ours:
            load(tensorkeep)
        # After the phrase come the JSON parser's details, or a tensor picked in random order.
        start = re.match(r"[^:]*: [^:`]*", str(theirs.value)).group()
        # Of one long sentence, only the middle clause is kept.
        start = re.sub(r"The slice is slicing.*, and (.*), this is invalid\.", r"\1", start)
        assert str(ours.value).startswith(start)
