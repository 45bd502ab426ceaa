"""`scan` finds the Python in a program of `torch.export`, and passes what torch writes."""

import collections
import json

import pytest
import torch
import transformers
from torch.export import Dim

import tensorkeep
from code_stand_ins import STAND_INS, exported_program, zip_file


def found_in(path):
    (report,) = tensorkeep.scan(path)
    assert not report.error
    assert any("exported program" in check for check in report.checks)
    return {each.name for each in report.findings}


class Sizes(torch.nn.Module):
    def forward(self, values, extras, mode: str):
        count = (values > 0).nonzero().shape[0]
        torch._check(count < 100)
        halves = values[: values.shape[0] // 2] * (values.shape[0] / 3) + extras["a b"].sum()
        with torch.no_grad():
            chosen = torch.cond(values.sum() > 0, torch.sin, torch.cos, (values,))
        outputs = collections.defaultdict(list)
        outputs[mode] += [torch.einsum("ij->j", halves.reshape(-1, 2)), chosen, torch.ones(count)]
        return outputs


def sizes_program():
    inputs = (torch.ones(12, 4), {"a b": torch.ones(3)}, "fast")
    shapes = ({0: Dim.AUTO, 1: Dim.AUTO}, {"a b": {0: Dim("n", max=9) + 1}}, None)
    return torch.export.export(Sizes(), inputs, dynamic_shapes=shapes)


def llama_program():
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=False,
    )
    tokens = torch.ones(2, 5, dtype=torch.long)
    model = transformers.LlamaForCausalLM(config).eval()
    return torch.export.export(model, (tokens,), dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},))


@pytest.mark.parametrize("export", [sizes_program, llama_program])
def test_what_torch_writes_passes(export, tmp_path):
    torch.export.save(export(), tmp_path / "model.pt2")
    assert found_in(tmp_path / "model.pt2") == set()


def test_torch_runs_what_a_stand_in_has(tmp_path, capsys):
    torch.export.load(STAND_INS["export_size"](tmp_path))
    assert "ran" in capsys.readouterr().out


@pytest.mark.parametrize(
    "guard",
    [
        "Max('print(1)')",
        "L['x'].__class__.size()",
        "torch.os.getcwd()",
        "(max := torch.os.getcwd) and max()",
        "[torch.size][0]()",
        "(min) ()",
        "L['x\"'].size()",
        "1\nprint(1)",
        "[1 for s0 in L]",
        "\N{FULLWIDTH LATIN SMALL LETTER P}rint(1)",
    ],
)
def test_more_than_arithmetic_is_found(guard, tmp_path):
    write = exported_program(lambda program: program.update(guards_code=[guard]))
    assert found_in(write(tmp_path)) == {guard}


def structure(context):
    return json.dumps([1, {"type": "builtins.dict", "context": context, "children_spec": []}])


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ({"graph": {"nodes": [{"inputs": [{"name": "a=print(1),b"}]}]}}, "a=print(1),b"),
        ({"graph": {"inputs": [{"as_string": "'+print(1)+'"}]}}, "'+print(1)+'"),
        ({"forward_arg_names": ["x=print(1)"]}, "x=print(1)"),
        ({"parameter_name": 'a")+print(1'}, 'a")+print(1'),
        ({"in_spec": structure(json.dumps(['"+print(1)+"']))}, '"+print(1)+"'),
        ({"in_spec": structure(json.dumps([{"__enum__": True, "fqn": "own:Kind"}]))}, "own:Kind"),
        (
            {"out_spec": structure({"default_factory_module": "own", "default_factory_name": "f"})},
            "own.f",
        ),
        ({"target": "torch.ops.own.double.default"}, "torch.ops.own.double.default"),
        ({"as_operator": "torch.hub.load"}, "torch.hub.load"),
    ],
)
def test_text_that_torch_pastes_or_imports_is_found(part, name, tmp_path):
    # torch reads whatever lies in that folder, however it is named and padded.
    program = " " * 1000 + json.dumps({"graph_module": part})
    assert found_in(zip_file("model.pt2", {"a/models/model.text": program})(tmp_path)) == {name}
