"""Turning the redirect of `torch.save` on: the command line, `install`, and child processes."""

import os
import subprocess
import sys
import textwrap

import pytest

from support import run_python
from tensorkeep.torch import load_state

FORMAT = """
def format_of_save(save=None):
    import io, torch
    (save or torch.save)(torch.ones(1), file := io.BytesIO())
    return "pickle" if file.getvalue().startswith(b"PK") else "state"
"""


def run(folder, program, *options, **variables):
    (folder / "script.py").write_text(FORMAT + textwrap.dedent(program))
    return subprocess.run(
        [sys.executable, "-m", "tensorkeep.run", *options, "script.py", "--torch"],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def test_without_the_option_nothing_changes(tmp_path):
    done = run(
        tmp_path, "import os; print(format_of_save(), '_startup' in os.environ['PYTHONPATH'])"
    )
    assert done.stdout == "pickle False\n", done.stderr


def test_a_script_and_all_its_children_are_redirected(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("mark = 'own'")
    program = """
        import multiprocessing, subprocess, sys
        if __name__ == "__main__":
            print("torch" in sys.modules, sys.argv[1:], flush=True)
            child = "import script, sitecustomize as s; print(script.format_of_save(), s.mark)"
            subprocess.run([sys.executable, "-c", child], check=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(format_of_save), format_of_save())
    """
    done = run(tmp_path, program, "--torch", PYTHONPATH=str(tmp_path / "site"))
    assert (done.stdout, done.stderr) == ("False ['--torch']\nstate own\nstate state\n", "")


def test_a_save_at_exit_is_written(tmp_path):
    done = run(
        tmp_path, "import atexit, torch; atexit.register(torch.save, [1], 'a.pt')", "--torch"
    )
    assert (done.stderr, load_state(tmp_path / "a.pt")) == ("", [1])


def test_the_settings_reach_the_script(tmp_path):
    program = """
        import dataclasses, torch

        @dataclasses.dataclass
        class Config:
            rate: float

        torch.save(Config(0.5), "a.pt")
        torch.save(torch.nn.ReLU(), "b.pt")
        print(torch.load("a.pt"), torch.load("b.pt", weights_only=False))
    """
    options = [
        "--torch",
        "--allow",
        "__main__.Config",
        "--pickle-save",
        "--pickle-load",
        "--no-sync",
    ]
    done = run(tmp_path, program, *options)
    assert done.stdout == "Config(rate=0.5) ReLU()\n"
    assert done.stderr.count("script.py:") == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--pickle-save"], "needs --torch"), (["--torch", "--allow=Config"], "is not a name")],
)
def test_a_wrong_option_is_explained(options, cause, tmp_path):
    done = run(tmp_path, "", *options)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_install_reaches_names_that_were_imported_before_and_leaves_pickles_of_tensors():
    program = """
        import inspect, pickle, torch, tensorkeep
        from torch import save
        signature, before = inspect.signature(torch.load), pickle.dumps(tensor := torch.ones(2))
        tensorkeep.install(torch=True)
        tensorkeep.install(torch=True)
        print(format_of_save(save), format_of_save(torch.serialization.save))
        print(inspect.signature(torch.load) == signature, pickle.dumps(tensor) == before)
        print(pickle.loads(before).tolist(), pickle.loads(pickle.dumps(torch.save)) is save)
    """
    printed = run_python(FORMAT + textwrap.dedent(program))
    assert printed.split("\n")[:3] == ["state state", "True True", "[1.0, 1.0] True"]


def test_torch_may_be_imported_by_our_own_module():
    program = "import tensorkeep; tensorkeep.install(torch=True); import tensorkeep.torch"
    assert run_python(f"{FORMAT}\n{program}\nprint(format_of_save())").strip() == "state"
