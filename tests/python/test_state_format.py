"""The stored form of training state: version 1 for ever, other versions, and malformed files."""

import collections
import io
import json
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from state_support import assert_identical, places
from support import entry, file_bytes, header_of
from tensorkeep import SafetensorError
from tensorkeep.torch import load_state, save_file, save_state

# Files like this one exist. Never change it: add another for a new version.
VERSION_1_STRUCTURE = """{"dict":[
["model",{"ordered_dict":[
  ["w",{"tensor":"model.w","strides":[1,2],"object":0,"parameter":true,"requires_grad":true}],
  ["tied",{"tensor":"model.w","strides":[1,2],"object":0,"parameter":true,"requires_grad":true}],
  ["row",{"tensor":"model.w","strides":[1,2],
          "view":{"dtype":"F32","shape":[3],"strides":[2],"offset":1}}]],
  "metadata":{"dict":[["",{"dict":[["version",1]]}]]}}],
[7,[null,true,-3,{"int":"-10000000000000000"},1.0,-0.0,{"float":"7ff0000000000000"}]],
[{"tuple":[1,"a"]},{"tuple":[{"complex":[1.5,-2.0]},"\\u00e9",{"str":"edb280"},{"size":[2,3]}]}],
["counts",{"counter":[[30,2]]}],
["raw",{"bytes":"raw"}],
["array",{"ndarray":"array"}],
["best",{"numpy_scalar":"best"}]]}"""
VERSION_1_TENSORS = {
    "best": entry("F64", [], 0, 8),
    "model.w": entry("F32", [2, 3], 8, 32),
    "array": entry("U16", [2], 32, 36),
    "raw": entry("U8", [2], 36, 38),
}
VERSION_1_DATA = struct.pack("<d6f2H2s", 0.25, 1, 2, 3, 4, 5, 6, 8, 9, b"hi")


def state_file(structure, version="1"):
    metadata = {"tensorkeep.state": structure, "tensorkeep.state.version": version}
    header = {"__metadata__": {key: text for key, text in metadata.items() if text is not None}}
    return file_bytes(header | VERSION_1_TENSORS, VERSION_1_DATA)


def version_1_state():
    weight = torch.nn.Parameter(torch.tensor([[1.0, 4], [2, 5], [3, 6]]).T)
    model = collections.OrderedDict(w=weight, tied=weight, row=weight.detach()[1])
    model._metadata = {"": {"version": 1}}
    return {
        "model": model,
        7: [None, True, -3, -(2**64), 1.0, -0.0, float("inf")],
        (1, "a"): (1.5 - 2j, "é", "\udc80", torch.Size([2, 3])),
        "counts": collections.Counter({30: 2}),
        "raw": b"hi",
        "array": np.array([8, 9], np.uint16),
        "best": np.float64(0.25),
    }


def test_version_1_is_read(path):
    path.write_bytes(state_file(VERSION_1_STRUCTURE))
    state = load_state(path)
    assert_identical(state, version_1_state())
    weight, tied, row = state["model"].values()
    assert weight is tied
    assert (weight.stride(), row.data_ptr()) == ((1, 2), weight[1].data_ptr())


def test_version_1_is_written(path):
    save_state(version_1_state(), path)
    header = header_of(path.read_bytes())
    metadata = header.pop("__metadata__")
    assert json.loads(metadata.pop("tensorkeep.state")) == json.loads(VERSION_1_STRUCTURE)
    assert (metadata, header) == ({"tensorkeep.state.version": "1"}, VERSION_1_TENSORS)
    assert path.read_bytes().endswith(VERSION_1_DATA)


def test_a_newer_version_asks_for_an_upgrade(path):
    path.write_bytes(state_file("whatever version 3 holds", "3"))
    with pytest.raises(SafetensorError, match=r"model\.safetensors.* version 3.* 2\. Upgrade"):
        load_state(path)


def test_a_file_of_torch_save_is_read_whatever_its_name(path):
    torch.save(version_1_state(), path)
    assert_identical(load_state(path), version_1_state())


def test_a_file_without_state_points_to_load_file(path):
    save_file({"a": torch.ones(1)}, path)
    with pytest.raises(SafetensorError, match=r"model\.safetensors.*`load_file`"):
        load_state(path)


def view(**changes):
    fields = {"dtype": "F32", "shape": [2], "strides": [1], "offset": 0}
    return {"tensor": "model.w", "view": fields | changes}


MALFORMED_NODES = [
    *({}, {"pickle": "os.system"}, {"tuple": 1}, {"tuple": [], "dict": []}, {"int": "0x1"}),
    *({"float": "00"}, {"str": "ff"}, {"complex": [1.0]}, {"complex": [1.0, []]}, {"size": ["a"]}),
    *({"dict": [[1]]}, {"dict": [[[], 1]]}, {"dict": [[{"tuple": [{"dict": []}]}, 1]]}),
    *({"dict": [[1, 1], [1, 2]]}, {"dict": [], "metadata": 1}, {"tensor": "absent"}),
    *({"bytes": "array"}, {"numpy_scalar": "array"}, {"ndarray": "\udc80"}),
    {"tensor": "raw", "requires_grad": True},
    {"tensor": "raw", "parameter": "yes"},
    [{"tensor": "raw", "object": 0}, {"tensor": "array", "object": 0}],
    [{"tensor": "model.w"}, {"tensor": "model.w", "strides": [1, 2]}],
    *({"tensor": "model.w", "strides": each} for each in ([1], [0, 0], [-3, 1], [1 << 40, 1])),
    {"tensor": "model.w", "strides": [1 << 62, 1 << 62]},
    *(view(offset=5), view(offset=-1), view(strides=[6]), view(strides=[]), view(shape=[0])),
    *(view(dtype="F64", offset=2), view(dtype=[]), view(more=1), view(shape=[1 << 64])),
    view(shape=[1 << 62, 1 << 62], strides=[0, 0]),
]
MALFORMED_TEXTS = [None, "", "[1", "NaN", "9" * 5000, '{"int":"1","int":"2"}']
MALFORMED_TEXTS += ["[" * depth + "]" * depth for depth in (65, 100_000)]


@pytest.mark.parametrize(
    "text", [*map(json.dumps, MALFORMED_NODES), *MALFORMED_TEXTS], ids=lambda text: str(text)[:99]
)
def test_a_malformed_structure_is_an_error_that_names_the_file(text, path):
    path.write_bytes(state_file(text))
    with pytest.raises(SafetensorError, match=r"model\.safetensors.*malformed"):
        load_state(path)


@pytest.mark.parametrize("version", [None, "", "0", "1.0", "one"])
def test_a_malformed_version_is_an_error(version):
    with pytest.raises(SafetensorError, match="version is not a number"):
        load_state(io.BytesIO(state_file("1", version)))


@given(st.data())
def test_a_damaged_structure_loads_or_raises_our_error(data):
    root = json.loads(VERSION_1_STRUCTURE)
    spots = list(places(root))
    others = [json.dumps(node[key]) for node, key in spots] + ["-1", str(1 << 62), "{}", "[]"]
    node, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    node[key] = json.loads(data.draw(st.sampled_from(others)))
    try:
        outcome = load_state(io.BytesIO(state_file(json.dumps(root))))
    except SafetensorError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or "malformed" in outcome


def test_naming_a_tensor_many_times_takes_no_more_memory():
    nodes = [{"bytes": "raw"}, {"ndarray": "array"}, {"tensor": "model.w", "strides": [1, 2]}]
    expanded = view(shape=[1 << 50], strides=[0]) | {"strides": [1, 2]}
    loaded = load_state(io.BytesIO(state_file(json.dumps([*nodes, *nodes, expanded]))))
    assert loaded[0] is loaded[3]
    assert loaded[1] is loaded[4]
    assert loaded[2].data_ptr() == loaded[5].data_ptr() == loaded[6].data_ptr()
