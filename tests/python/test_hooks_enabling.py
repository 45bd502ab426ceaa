"""When the hooks are put in place, and when they step aside."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import pytest

import tensorkeep
from support import run_python
from tensorkeep import _hooks
from tensorkeep._hooks.after_import import AfterImport

STAND_IN = Path(tensorkeep.__file__).with_name("_stand_in")
LOADER = "def _materialize_copy(tensor, device=None, dtype=None): return tensor"


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Gives a function that writes a module. Imports and finders are undone after the test."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield lambda name, source="": (tmp_path / f"{name}.py").write_text(source)
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def watch(name):
    seen = []
    AfterImport([name], lambda each: seen.append(sys.modules[each].last)).start()
    return seen


def test_a_module_is_noticed_once_when_it_has_run_and_keeps_its_own_loader(modules):
    modules("watched", "import json.tool\nlast = 1")
    seen = watch("watched")
    assert "watched" not in sys.modules
    assert importlib.util.find_spec("watched").loader.get_source("watched").endswith("last = 1")
    module = importlib.import_module("watched")
    assert type(module.__loader__) is importlib.machinery.SourceFileLoader
    assert module.__spec__.loader is module.__loader__
    importlib.reload(module)
    assert seen == [1]


def test_a_module_that_was_imported_before_is_noticed_at_once(modules):
    modules("watched", "last = 1")
    importlib.import_module("watched")
    assert watch("watched") == [1]


def test_a_module_that_is_half_imported_is_noticed_at_the_next_import_after_it(modules):
    modules(
        "watched", f"import {__name__} as test\nseen = test.watch(__name__)\nimport a\nlast = 1"
    )
    modules("a")
    modules("b")
    module = importlib.import_module("watched")
    importlib.import_module("b")
    assert module.seen == [1]


def test_a_failed_import_raises_its_own_error_and_can_be_tried_again(modules):
    seen = watch("watched")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("watched")
    modules("watched", "1 / 0")
    importlib.invalidate_caches()
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("watched")
    modules("watched", "last = 1000")
    importlib.import_module("watched")
    assert seen == [1000]


def test_two_finders_can_wait_for_one_module(modules):
    modules("watched", "last = 1")
    first, second = watch("watched"), watch("watched")
    importlib.import_module("watched")
    assert first == second == [1]


def is_hooked(monkeypatch, version, source):
    library, loader = ModuleType("transformers"), ModuleType("transformers.core_model_loading")
    library.__version__ = version
    exec(source, vars(loader))
    for module in library, loader:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    before = dict(vars(loader))
    _hooks._hook(loader.__name__)
    return vars(loader) != before


@pytest.mark.parametrize("version", ["5.19.0", "5.27.1", "5.27.9", "5.27.1+vendor.2"])
def test_a_known_release_is_hooked(monkeypatch, version):
    assert is_hooked(monkeypatch, version, LOADER)


@pytest.mark.parametrize(
    "version", ["4.57.0", "5.28.0", "6.27.0", "5.27.0.dev0", "5.27.0rc1", None]
)
def test_any_other_version_is_left_alone(monkeypatch, version):
    assert not is_hooked(monkeypatch, version, LOADER)


@pytest.mark.parametrize(
    "source",
    [
        "",
        LOADER.replace("dtype=None", "dtype=None, stream=None"),
        f"import functools\n@functools.singledispatch\n{LOADER}",
    ],
    ids=["absent", "other parameters", "wrapped"],
)
def test_a_function_that_has_changed_is_left_alone(monkeypatch, source):
    assert not is_hooked(monkeypatch, "5.27.1", source)


def test_installing_imports_no_library_and_adds_one_finder():
    code = """
        import sys, tensorkeep
        assert "tensorkeep._hooks" not in sys.modules
        before = len(sys.meta_path)
        tensorkeep.install()
        tensorkeep.install()
        assert not {"torch", "transformers", "diffusers"} & set(sys.modules)
        print(len(sys.meta_path) - before)
    """
    assert run_python(code) == "1"
    assert run_python(code, env={"TENSORKEEP_HOOKS": "0"}) == "0"


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("transformers.core_model_loading", "_materialize_copy"),
        ("diffusers.models.modeling_utils", "_load_shard_file"),
    ],
)
def test_a_child_that_only_inherits_the_stand_in_is_hooked(module, function):
    code = f"""
        import sys
        sys.path.insert(0, sys.argv[1])
        import {module} as loader
        import json.tool  # The stand-in may have come in the middle of that import.
        print(loader.{function}.__globals__["__package__"])
    """
    assert run_python(code, STAND_IN) == "tensorkeep._hooks"
