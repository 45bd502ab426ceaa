"""Run an unchanged program with tensorkeep in the place of safetensors.

usage: python -m tensorkeep.run [option ...] script.py [argument ...]
       python -m tensorkeep.run [option ...] -m module [argument ...]

  --torch        torch.save writes no pickle, and torch.load runs none
  --allow NAME   rebuild objects of this class, such as __main__.Config or 'omegaconf.*'
  --pickle-save  with --torch, leave a save that needs code to torch, with a warning
  --pickle-load  with --torch, leave a pickle that needs code to torch, which may run it
  --no-sync      with --torch, do not flush torch.save's files to the device
"""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from tensorkeep import _system, install

__all__: list[str] = []

_FLAGS = {
    "--torch": {"torch": True},
    "--pickle-save": {"pickle_save": True},
    "--pickle-load": {"pickle_load": True},
    "--no-sync": {"durable": False},
}


def _fail(message: str) -> NoReturn:
    print(f"tensorkeep.run: {message}", file=sys.stderr)
    sys.exit(2)


def _new_main() -> ModuleType:
    """Unlike that of `runpy.run_path`, it stays `__main__` for threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return main


def _install(options: dict[str, Any]) -> None:
    try:
        install(**options)
    except ValueError as error:
        _fail(str(error))


def _run_module(name: str, options: dict[str, Any], *, set_argv: bool) -> None:
    _install(options)
    _new_main()
    # What the interpreter itself calls for `-m`.
    runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]


def _run_script(script: str, options: dict[str, Any]) -> None:
    path = _system.script_path(script)
    # Unless told not to, `-m` put the working folder where a script's folder belongs.
    has_own_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path[: int(has_own_folder)] = [path]
        _run_module("__main__", options, set_argv=False)
        return
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _fail(f"cannot open {script}: {error.strerror}")
    if has_own_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    _install(options)
    names = vars(_new_main())
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _take_options(arguments: list[str]) -> dict[str, Any]:
    """Remove the options from the front of `arguments`, and return them as `install` takes them."""
    options: dict[str, Any] = {"allow": []}
    flags = []
    while arguments and (arguments[0] in _FLAGS or arguments[0].partition("=")[0] == "--allow"):
        flag, has_value, value = arguments.pop(0).partition("=")
        if flag in _FLAGS:
            flags.append(flag)
            options.update(_FLAGS[flag])
        elif has_value or arguments:
            options["allow"] += (value if has_value else arguments.pop(0)).split(",")
        else:
            _fail("--allow needs the name of a class")
    if flags and "--torch" not in flags:
        _fail(f"{flags[0]} needs --torch")
    return options


def _main(arguments: list[str]) -> None:
    options = _take_options(arguments)
    usage = (__doc__ or "").partition("\n\n")[2].rstrip()
    first = arguments[0] if arguments else ""
    if first in ("-h", "--help"):
        print(__doc__, end="")
    elif first == "-m" and len(arguments) > 1:
        sys.argv[:] = [first, *arguments[2:]]
        _run_module(arguments[1], options, set_argv=True)
    elif first and not first.startswith("-"):
        sys.argv[:] = arguments
        _run_script(first, options)
    else:
        _fail(f"name a script, or a module after -m\n{usage}")


if __name__ == "__main__":
    _main(sys.argv[1:])
