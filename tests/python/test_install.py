"""`tensorkeep.install()` and `python -m tensorkeep.run`. The reference is installed here."""

import importlib.util
import os
import pkgutil
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import tensorkeep.torch
from support import run_python
from system_needs import IS_WINDOWS

WHO = "import safetensors; print(safetensors.safe_open.__module__)"


def python(*arguments, cwd=None, env=None):
    command = [sys.executable, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), check=False, **options)


def put_in(folder, package):
    source = Path(package.__file__).parent
    if IS_WINDOWS:  # where a link takes a privilege
        shutil.copytree(source, folder / source.name)
    else:
        (folder / source.name).symlink_to(source)


@pytest.fixture
def bare(tmp_path):
    """A folder that, with `python -S`, is an environment of tensorkeep alone."""
    folder = tmp_path / "bare"
    folder.mkdir()
    put_in(folder, tensorkeep)
    return folder


@pytest.mark.parametrize("reference", ["installed", "absent"])
def test_the_package_and_its_distribution_are_answered(reference, bare):
    program = """
        import importlib.metadata as metadata, importlib.util, sys, tensorkeep
        print("installed" if importlib.util.find_spec("safetensors") else "absent")
        tensorkeep.install()
        import safetensors
        from safetensors._safetensors_rust import SafetensorError
        assert safetensors.safe_open is tensorkeep.safe_open
        assert SafetensorError is tensorkeep.SafetensorError
        assert importlib.util.find_spec("safetensors").name == "safetensors"
        assert "tensorkeep" in metadata.metadata("safetensors")["Summary"]
        assert "numpy" not in sys.modules
        print(safetensors.__version__, metadata.version("safetensors"), tensorkeep.__version__)
        """
    flags = ["-S"] if reference == "absent" else []
    done = python(*flags, "-c", textwrap.dedent(program), cwd=bare)
    assert done.stdout.split() == [reference, "0.9.0", "0.9.0", tensorkeep.__version__], done.stderr


def test_every_module_and_name_of_the_reference_is_there():
    modules = sorted(each.name for each in pkgutil.iter_modules(safetensors.__path__))
    names = [name for name in vars(safetensors) if name not in modules and name[:2] != "__"]
    printed = run_python(
        """
        import pkgutil, sys, types, tensorkeep
        tensorkeep.install()
        import safetensors.numpy, tensorkeep.numpy
        from safetensors.numpy import load_file
        assert safetensors.numpy is tensorkeep.numpy and load_file is tensorkeep.numpy.load_file
        assert all(hasattr(safetensors, name) for name in sys.argv[1:])
        # In the place of the frameworks, which are slow to import or absent.
        for name in ("torch", "flax", "tensorflow", "mlx", "paddle"):
            ours = sys.modules[f"tensorkeep.{name}"] = types.ModuleType(name)
            assert getattr(__import__(f"safetensors.{name}"), name) is ours
        print(*sorted(each.name for each in pkgutil.iter_modules(safetensors.__path__)))
        """,
        *names,
    )
    assert printed.split() == modules
    assert all(importlib.util.find_spec(f"tensorkeep.{name}") for name in modules if name[0] != "_")


def test_torchs_own_users_of_safetensors_work(tmp_path):
    printed = run_python(
        """
        import sys, tensorkeep
        tensorkeep.install()
        import torch, torch.distributed.checkpoint as dcp
        folder, target = sys.argv[1], {"a": torch.zeros(2, 2)}
        writer = dcp.HuggingFaceStorageWriter(folder)
        dcp.save({"a": torch.eye(2)}, storage_writer=writer, no_dist=True)
        dcp.load(target, storage_reader=dcp.HuggingFaceStorageReader(folder), no_dist=True)
        print(target["a"].tolist(), sys.modules["safetensors.torch"].__name__)
        """,
        tmp_path,
    )
    assert printed == "[[1.0, 0.0], [0.0, 1.0]] tensorkeep.torch"


def test_the_private_helpers_answer_as_the_references():
    ours, theirs = tensorkeep.torch, safetensors.torch
    assert {code: ours._getdtype(code) for code in theirs._TYPES} == theirs._TYPES
    assert theirs._TYPES.items() <= ours._TYPES.items()
    assert theirs._SIZE.items() <= ours._SIZE.items()
    with pytest.raises(KeyError):
        ours._getdtype("F128")
    for tensor in (torch.randn(2, 3).bfloat16(), torch.tensor(7), torch.ones(2).requires_grad_()):
        assert np.array_equal(ours._to_ndarray(tensor)[0], theirs._to_ndarray(tensor)[0])
    whole = torch.ones(4, 2)
    tensors = {"whole": whole, "part": whole[1:3], "other": torch.ones(1)}
    for name in ("storage_ptr", "storage_size", "_end_ptr", "_is_complete"):
        for tensor in tensors.values():
            assert getattr(ours, name)(tensor) == getattr(theirs, name)(tensor)
    for name in ("_find_shared_tensors", "_remove_duplicate_names"):
        assert getattr(ours, name)(tensors) == getattr(theirs, name)(tensors)


def test_too_late_says_so_and_changes_nothing():
    printed = run_python(
        """
        import os, sys, safetensors, tensorkeep
        before = sys.path[:], dict(os.environ)
        try:
            tensorkeep.install()
        except RuntimeError as error:
            print(error)
        assert before == (sys.path, dict(os.environ))
        """
    )
    assert "too late" in printed
    assert "python -m tensorkeep.run" in printed


@pytest.mark.parametrize("inherited", ["", f"/one{os.pathsep}/two"])
def test_installing_twice_changes_nothing_more(inherited):
    printed = run_python(
        """
        import os, sys, tensorkeep
        first = sys.path[0]
        tensorkeep.install()
        once = sys.path[:], dict(os.environ), sys.modules["safetensors"]
        tensorkeep.install()
        assert once == (sys.path, dict(os.environ), sys.modules["safetensors"])
        assert sys.path[0] == first
        print(os.environ["PYTHONPATH"].split(os.pathsep)[1:])
        """,
        env={"PYTHONPATH": inherited},
    )
    assert printed == str(inherited.split(os.pathsep) if inherited else [])


def test_the_reference_first_on_the_path_does_not_win():
    site = Path(safetensors.__file__).parents[1]
    assert python("-c", f"import tensorkeep; tensorkeep.install(); {WHO}", cwd=site).stdout == (
        "tensorkeep\n"
    )


def test_workers_inherit_the_redirect(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        textwrap.dedent(f"""
        import importlib.metadata, multiprocessing, subprocess, sys
        import safetensors

        def who():
            summary = importlib.metadata.metadata("safetensors")["Summary"]
            return safetensors.safe_open.__module__ + " " + summary.split(",")[0]

        if __name__ == "__main__":
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(who), flush=True)
            subprocess.run([sys.executable, "-c", {WHO!r}], cwd="/", check=True)
        """)
    )
    done = python("-m", "tensorkeep.run", script)
    assert done.stdout.split() == ["tensorkeep"] * (3 if IS_WINDOWS else 7), done.stderr


def test_a_child_without_tensorkeep_gets_its_own_safetensors(tmp_path):
    put_in(tmp_path, safetensors)
    printed = run_python(
        """
        import os, subprocess, sys, tensorkeep
        tensorkeep.install()
        program = f"import sys; sys.path.append({sys.argv[1]!r}); import safetensors as s"
        subprocess.run([sys.executable, "-S", "-c", program + "; print(s.__file__)"], check=True)
        """,
        tmp_path,
        env={"PYTHONPATH": ""},
    )
    assert printed == str(tmp_path / "safetensors" / "__init__.py")


PROGRAM = f"""
import atexit, sys
print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[0])
print(sorted(set(globals()) - {{"__annotations__"}}))
atexit.register(lambda: print(sys.modules["__main__"].__file__))
{WHO.replace("__module__)", "__module__, file=sys.stderr)")}
sys.exit(3)
"""


@pytest.mark.parametrize("flags", [[], ["-I"]])
@pytest.mark.parametrize("program", ["app/__main__.py", "app", "-m app", "-m app.__main__"])
def test_run_gives_a_program_what_python_gives_it(program, flags, tmp_path):
    if flags and program.startswith("-m"):
        flags = ["-E"]
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(PROGRAM)
    arguments = [*program.split(), "--help", "-m", "two words"]
    plain = python(*flags, *arguments, cwd=tmp_path)
    ours = python(*flags, "-m", "tensorkeep.run", *arguments, cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (3, plain.stdout, "tensorkeep\n")
    assert plain.stderr != ours.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "usage:"),
        (["-m"], 2, "usage:"),
        (["absent.py"], 2, "cannot open absent.py: No such file"),
        (["-m", "absent"], 1, "No module named absent"),
        (["--help"], 0, "usage:"),
    ],
)
def test_run_explains_bad_arguments(arguments, status, message):
    done = python("-m", "tensorkeep.run", *arguments)
    assert done.returncode == status
    assert message in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
