"""Turning on the redirect of `torch.save` and `torch.load`, and its settings.

The settings live in the environment, so that child processes have them too.
"""

import os

from tensorkeep._hooks import lightning
from tensorkeep._hooks.after_import import AfterImport

ALLOW = "TENSORKEEP_ALLOW"
PICKLE_SAVE = "TENSORKEEP_PICKLE_SAVE"
PICKLE_LOAD = "TENSORKEEP_PICKLE_LOAD"
NO_SYNC = "TENSORKEEP_NO_SYNC"


def is_set(variable: str) -> bool:
    return os.environ.get(variable) == "1"


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"expected a class's name, not {name!r}. Use `register_classes` for it")
    parts = name.removesuffix(".*").split(".")
    if "." not in name or not all(part.isidentifier() for part in parts):
        raise ValueError(
            f"{name!r} is not a name such as 'package.module.Class', '__main__.Config' or "
            "'package.*'"
        )
    return name


def allowed_names() -> list[str]:
    return [check_name(name) for name in os.environ.get(ALLOW, "").replace(",", " ").split()]


def add(names: list[str], *, pickle_save: bool, pickle_load: bool, durable: bool) -> None:
    """Settings only add up, so that a second `install` does not undo the command line's."""
    if names:
        os.environ[ALLOW] = ",".join(dict.fromkeys([*allowed_names(), *names]))
    wanted = {PICKLE_SAVE: pickle_save, PICKLE_LOAD: pickle_load, NO_SYNC: not durable}
    os.environ.update({variable: "1" for variable, is_wanted in wanted.items() if is_wanted})


def _redirect(_name: str) -> None:
    __import__("tensorkeep.torch._redirect", fromlist=["apply"]).apply()


def enable() -> None:
    """Redirect now, or when the program imports torch."""
    AfterImport(["torch"], _redirect).start()
    lightning.enable()
