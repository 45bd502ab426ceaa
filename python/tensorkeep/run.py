"""Run an unchanged program with tensorkeep in the place of safetensors.

usage: python -m tensorkeep.run script.py [argument ...]
       python -m tensorkeep.run -m module [argument ...]
"""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import NoReturn

from tensorkeep import install

__all__: list[str] = []


def _fail(message: str) -> NoReturn:
    print(f"tensorkeep.run: {message}", file=sys.stderr)
    sys.exit(2)


def _new_main() -> ModuleType:
    """Unlike that of `runpy.run_path`, it stays `__main__` for threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return main


def _run_module(name: str, *, set_argv: bool) -> None:
    install()
    _new_main()
    # What the interpreter itself calls for `-m`.
    runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]


def _run_script(script: str) -> None:
    path = os.path.join(os.getcwd(), script)
    # Unless told not to, `-m` put the working folder where a script's folder belongs.
    has_own_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path[: int(has_own_folder)] = [path]
        _run_module("__main__", set_argv=False)
        return
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _fail(f"cannot open {script}: {error.strerror}")
    if has_own_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    install()
    names = vars(_new_main())
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _main(arguments: list[str]) -> None:
    usage = (__doc__ or "").partition("\n\n")[2].rstrip()
    first = arguments[0] if arguments else ""
    if first in ("-h", "--help"):
        print(__doc__, end="")
    elif first == "-m" and len(arguments) > 1:
        sys.argv[:] = [first, *arguments[2:]]
        _run_module(arguments[1], set_argv=True)
    elif first and not first.startswith("-"):
        sys.argv[:] = arguments
        _run_script(first)
    else:
        _fail(f"name a script, or a module after -m\n{usage}")


if __name__ == "__main__":
    _main(sys.argv[1:])
