"""torch's zip archives beside those of `torch.save`: .pt2, torch.package and PyTorch Mobile."""

import io
import json
import pickle
from fractions import Fraction

import pytest
import torch
from torch.export.pt2_archive._package import package_pt2
from torch.testing._internal.two_tensor import TwoTensor

import tensorkeep
from pickle_support import members_of, read_all, refusal, zip_bytes
from support import FORMAT_FIXTURES, assert_same, run_cli

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = (torch.ones(1, 4),)
WEIGHTS_TABLE = "m/data/weights/model_weights_config.json"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        whole = torch.randn(4, 6)
        self.left, self.right = torch.nn.Parameter(whole[:, :4]), torch.nn.Parameter(whole[:, 2:].T)
        for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "bool", "int64", "complex64"):
            self.register_buffer(f"as_{name}", (whole * 4).to(getattr(torch, name)))
        self.register_buffer("empty", torch.zeros(0, 3))
        self.register_buffer("count", torch.tensor(7))
        self.register_buffer("cache", torch.randn(4), persistent=False)
        self.offset = torch.randn(4)

    def forward(self, x):
        return self.tied(self.first(x)) @ self.left @ self.right + self.cache + self.offset


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def assert_state(path, wanted):
    assert_same(read_all(path), wanted)


@pytest.fixture(scope="module")
def net():
    return Net()


@pytest.fixture(scope="module")
def program(net):
    return torch.export.export(net, INPUTS)


@pytest.fixture
def pt2(program, tmp_path):
    torch.export.save(program, tmp_path / "m.pt2", extra_files={"notes.txt": "a"})
    return tmp_path / "m.pt2"


def change(path, members):
    merged = members_of(path) | members
    path.write_bytes(zip_bytes({name: data for name, data in merged.items() if data is not None}))


def test_an_exported_program_gives_its_modules_state_and_lists_the_rest(net, pt2):
    assert_state(pt2, net.state_dict())
    assert tensorkeep.open(pt2).skipped == {
        "cache": "its program holds it outside the state dict",
        "offset": "its program holds it outside the state dict",
        "models/model.json": "the exported program",
        "data/sample_inputs/model.pt": "sample inputs",
        "extra/notes.txt": "another member of the archive",
    }


@pytest.mark.parametrize(
    ("output", "options"), [("out.safetensors", []), ("out.pt", ["--to-torch"])]
)
def test_an_exported_program_converts(net, pt2, output, options):
    done = run_cli("convert", pt2, pt2.with_name(output), *options)
    assert done.returncode == 0, done.stderr
    assert_state(pt2.with_name(output), net.state_dict())


def test_an_exported_program_is_no_saved_state(pt2):
    assert "a .pt2 archive, which holds a program" in refusal(pt2, "--keep-structure")


def test_several_programs_have_their_names_as_prefixes(net, program, tmp_path):
    other = torch.nn.Linear(4, 2)
    programs = {"Encoder": program, "head": torch.export.export(other, INPUTS)}
    package_pt2(str(tmp_path / "m.pt2"), exported_programs=programs)
    wanted = torch.nn.ModuleDict({"Encoder": net, "head": other}).state_dict()
    assert_state(tmp_path / "m.pt2", wanted)


def test_a_program_with_no_state_gives_its_constants(tmp_path):
    class Shift(torch.nn.Module):
        def forward(self, x):
            return x + self.by

    shift = Shift()
    shift.by = torch.randn(4)
    torch.export.save(torch.export.export(shift, INPUTS), tmp_path / "m.pt2")
    assert_state(tmp_path / "m.pt2", {"by": shift.by})


def test_weights_that_are_constants_beside_a_state_get_a_warning(tmp_path):
    class Project(torch.nn.Module):
        def forward(self, x):
            return x @ self.matrix + self.shift + self.steps

    module = Project()
    module.matrix, module.shift = torch.randn(4, 4), torch.randn(4)
    module.register_buffer("steps", torch.zeros(1))
    torch.export.save(torch.export.export(module, INPUTS), tmp_path / "m.pt2")
    done = run_cli("convert", tmp_path / "m.pt2", tmp_path / "out.safetensors")
    assert "warning: matrix: this constant" in done.stderr
    assert "not read, nor 1 more like it" in done.stderr
    assert "shift" in done.stdout
    assert_state(tmp_path / "out.safetensors", module.state_dict())


def test_the_layout_of_torch_2_8(net, program, pt2):
    members = dict.fromkeys(name for name in members_of(pt2) if "/weights/" in name)
    members |= dict.fromkeys(name for name in members_of(pt2) if "/constants/" in name)
    members["m/data/weights/model.pt"] = saved(program.state_dict)
    members["m/data/constants/model.pt"] = saved(program.constants)
    change(pt2, members)
    assert sorted(torch.export.load(pt2).state_dict) == sorted(net.state_dict())
    assert_state(pt2, net.state_dict())
    assert "cache" in tensorkeep.open(pt2).skipped


def test_the_layout_of_torch_2_2(tmp_path):
    old = FORMAT_FIXTURES / "pt2/torch2.3.pt2"
    members = {name.replace(".pt", ".json"): data for name, data in members_of(old).items()}
    (tmp_path / "m.pt2").write_bytes(zip_bytes(members))
    assert_state(tmp_path / "m.pt2", read_all(old))


def test_a_pickled_subclass_is_refused_by_name_and_its_imports_are_found(tmp_path):
    model = torch.nn.Linear(4, 2)
    model.register_buffer("pair", TwoTensor(torch.ones(2), torch.ones(2)))
    torch.export.save(torch.export.export(model, INPUTS), tmp_path / "m.pt2")
    assert "'pair'" in refusal(tmp_path / "m.pt2")
    opened = tensorkeep.open(tmp_path / "m.pt2", skip_unsupported=True)
    assert sorted(opened) == ["bias", "weight"]
    assert "torch.testing._internal.two_tensor.TwoTensor" in opened.unsafe_imports


def test_weights_without_values_are_refused(tmp_path):
    with torch.device("meta"):
        program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(1, 4),))
    torch.export.save(program, tmp_path / "m.pt2")
    assert "with no values" in refusal(tmp_path / "m.pt2")


def test_weights_that_are_compiled_in_are_refused(tmp_path):
    members = members_of(FORMAT_FIXTURES / "pt2/compiled.pt2")
    kept = {name: data for name, data in members.items() if "weight" not in name}
    (tmp_path / "m.pt2").write_bytes(zip_bytes(kept))
    assert "AOTInductor compiled this model's weights" in refusal(tmp_path / "m.pt2")


@pytest.mark.parametrize("place", ["inputs", "weight", "constant", "object"])
def test_each_pickle_that_torch_loads_has_its_imports_found(place, pt2):
    value = {"x": Fraction(1, 2)}
    entry = {"is_param": False, "use_pickle": True, "tensor_meta": None}
    part, file, data = {
        "inputs": ("sample_inputs", "model.pt", saved(value)),
        "weight": ("weights", "weight_99", saved(value)),
        "constant": ("constants", "tensor_99", saved(value)),
        "object": ("constants", "opaque_obj_0", pickle.dumps(value)),
    }[place]
    members = {f"m/data/{part}/{file}": data}
    if place != "inputs":
        name = f"m/data/{part}/model_{part}_config.json"
        table = json.loads(members_of(pt2)[name])
        table["config"]["more"] = entry | {"path_name": file}
        members[name] = json.dumps(table)
    change(pt2, members)
    assert tensorkeep.open(pt2).unsafe_imports == ["fractions.Fraction"]
    assert run_cli("scan", pt2).returncode == 1


def test_a_table_that_python_reads_otherwise_is_refused(pt2):
    table = members_of(pt2)[WEIGHTS_TABLE]
    plain = b'"use_pickle": false'
    change(pt2, {WEIGHTS_TABLE: table.replace(plain, plain + b', "use_pickle": true')})
    assert "use_pickle" in refusal(pt2)


@pytest.mark.parametrize(("data", "cause"), [(None, "lacks this member"), (b"abcd", "outside its")])
def test_a_missing_or_short_weight_is_named(data, cause, pt2):
    file = json.loads(members_of(pt2)[WEIGHTS_TABLE])["config"]["first.bias"]["path_name"]
    change(pt2, {f"m/data/weights/{file}": data})
    message = refusal(pt2)
    assert cause in message
    assert "'first.bias'" in message


def package(path, **values):
    with torch.package.PackageExporter(path) as exporter:
        exporter.extern("**")
        exporter.save_text("notes", "read.me", "a")
        for name, value in values.items():
            exporter.save_pickle("models", name, value)
    return path


@pytest.mark.parametrize("wrap", [lambda module: module, torch.fx.symbolic_trace])
def test_a_package_with_one_model_has_its_names(wrap, tmp_path):
    model = wrap(torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2)))
    path = package(tmp_path / "m.pt", **{"net.pkl": model, "settings": {"rate": Fraction(1, 2)}})
    assert_state(path, model.state_dict())
    opened = tensorkeep.open(path)
    assert {"notes/read.me", "models/settings"} <= set(opened.skipped)
    assert "fractions.Fraction" in opened.unsafe_imports


def test_a_package_with_several_models_has_their_names_as_prefixes(tmp_path):
    models = {"a": torch.nn.Linear(4, 2), "b": torch.nn.Linear(2, 1).bfloat16()}
    path = package(tmp_path / "m.pt", **{"a.pkl": models["a"], "b": models["b"]})
    assert_state(path, torch.nn.ModuleDict(models).state_dict(prefix="models."))


def test_a_package_of_torchscript(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.package.package_exporter, "_gate_torchscript_serialization", False)
    model = torch.nn.Linear(4, 2)
    assert_state(package(tmp_path / "m.pt", net=torch.jit.script(model)), model.state_dict())


def test_a_model_for_pytorch_mobile(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 2))
    torch.jit.script(model)._save_for_lite_interpreter(str(tmp_path / "m.ptl"))
    assert_state(tmp_path / "m.ptl", model.state_dict())
    assert {"bytecode.pkl", "code/"} <= set(tensorkeep.open(tmp_path / "m.ptl").skipped)


def test_the_flatbuffer_of_pytorch_mobile_is_named(tmp_path):
    torch.jit.save_jit_module_to_flatbuffer(torch.jit.script(torch.nn.ReLU()), tmp_path / "m.ptl")
    assert "PyTorch Mobile in its FlatBuffer form" in refusal(tmp_path / "m.ptl")
