"""A plugin for a Python that has NumPy and no framework: `pytest -p numpy_only`.

Most test files import torch for a few of their tests. While they are collected, each library that
is absent gets a placeholder, and a test or a file that really uses one is skipped, with its name.
The placeholders are gone before any test runs, so tensorkeep itself never sees them.
"""

import importlib.util
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest

OPTIONAL = """accelerate adlfs boto3 botocore diffusers flax gcsfs gguf h5py huggingface_hub jax
    jinja2 lightning lz4 moto omegaconf onnx optax pandas peft requests s3fs scipy sentencepiece
    sklearn tokenizers torch transformers yaml zstandard"""
ABSENT = {name for name in OPTIONAL.split() if importlib.util.find_spec(name) is None}
# Modules of libraries that are there, and what each imports.
ADAPTERS = {
    "safetensors.torch": "torch",
    "safetensors.flax": "jax",
    "tensorkeep.torch": "torch",
    "tensorkeep.flax": "jax",
    "tensorkeep.lightning": "lightning",
}
# Files and tests whose mock servers or child programs use a library, out of a placeholder's reach.
NEEDS = {
    "test_parts_replace_an_older_set_in_a_bucket": "botocore",
    "test_aws_identities": "botocore",
    "test_aws_renewal": "botocore",
    "test_s3": "botocore",
    "test_s3_deployments": "botocore",
    "test_dcp_saves": "torch",
    "test_dtensor_folders": "torch",
    "test_format_scales": "torch",
    "test_pipelines": "torch",
    "test_torch_redirect_enabling": "torch",
    "test_trainers": "torch",
}


def lacked_by(module):
    """Return the absent library that this module is part of or needs, or None."""
    library = ADAPTERS.get(".".join(module.split(".")[:2]), module.partition(".")[0])
    return library if library in ABSENT else None


class Placeholder(ModuleType):
    """A module, or anything in one. It can be named, as in a list of dtypes, but not used."""

    __path__ = ()
    __hash__ = ModuleType.__hash__

    def __getattr__(self, name):
        if name.startswith(
            ("__", "_pytest", "_fixture", "pytest")
        ):  # pytest looks for marks and fixtures on everything
            raise AttributeError(name)
        return vars(self).setdefault(name, Placeholder(f"{self.__name__}.{name}"))

    def _skip(self, *_, **__):
        pytest.skip(f"needs {lacked_by(self.__name__)}", allow_module_level=True)

    __call__ = __getitem__ = __iter__ = __mro_entries__ = __instancecheck__ = _skip
    __reduce_ex__ = _skip


class Finder:
    def find_spec(self, name, _path, _target=None):
        return ModuleSpec(name, self) if lacked_by(name) else None

    def create_module(self, spec):
        return Placeholder(spec.name)

    def exec_module(self, module):
        pass


FINDER = Finder()
sys.meta_path.insert(0, FINDER)  # at once, as conftest.py imports torch too


def pytest_collection_finish():
    sys.meta_path.remove(FINDER)
    for name in [name for name in sys.modules if lacked_by(name)]:
        del sys.modules[name]


def pytest_collection_modifyitems(items):
    for item in items:
        if (library := NEEDS.get(item.path.stem) or NEEDS.get(item.originalname)) in ABSENT:
            item.add_marker(pytest.mark.skip(reason=f"needs {library}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test may also import a library late, or in a child process."""
    report = yield
    if report.failed:
        errors = [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
        missing = re.findall(r"No module named \\?'(\w+)", "\n".join(errors))
        if lacked := ABSENT.intersection(missing):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1] + 1, f"needs {min(lacked)}")
    return report
