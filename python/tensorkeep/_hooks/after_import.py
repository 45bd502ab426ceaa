"""Calling a function when a module has been imported, without importing it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _NotifyingLoader:
    """Stands for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, notify: Callable[[str], None]) -> None:
        self._spec, self._notify = spec, notify
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if sys.modules.get(self._spec.name) is module:
            self._notify(self._spec.name)


class AfterImport:
    """A finder that calls `action` once with each of `names`, when that module has run."""

    def __init__(self, names: Iterable[str], action: Callable[[str], None]) -> None:
        self._waiting = dict.fromkeys(names, True)
        self._searching: set[str] = set()
        self._action = action

    def start(self) -> None:
        """Do nothing if a finder with the same action has started."""
        if any(
            isinstance(each, AfterImport) and each._action is self._action for each in sys.meta_path
        ):
            return
        # It is never removed, as another thread that walks the list would then skip a finder.
        sys.meta_path.insert(0, self)
        self._notify_imported()

    def _notify(self, name: str) -> None:
        if self._waiting.pop(name, False):
            self._action(name)

    def _notify_imported(self) -> None:
        for name in list(self._waiting):
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if spec is not None and not getattr(spec, "_initializing", False):
                self._notify(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # A module that was half imported at the start is noticed at the first import after it.
        self._notify_imported()
        # Other finders of this kind ask this one in turn.
        if name not in self._waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec, self._notify)  # type: ignore[assignment]
        return spec
