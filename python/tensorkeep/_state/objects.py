"""From recipes back to objects: known types, registered classes, and records of all the rest."""

import contextlib
import enum
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorkeep._state import numpy_values, standard_values
from tensorkeep._state.budget import Budget
from tensorkeep._state.classes import Classes
from tensorkeep._state.format import (
    Builder,
    Framework,
    MalformedError,
    Recipe,
    UnbuildableError,
    UnreadableError,
    require,
)
from tensorkeep._state.names import dotted, name_of
from tensorkeep._state.record import Record, attributes_in

_BUILDERS = standard_values.BUILDERS | numpy_values.BUILDERS
_CONSTANTS = standard_values.CONSTANTS | numpy_values.CONSTANTS
_BASES = (object, dict, list, tuple, set, frozenset, str, bytes, int, float)
# What a registered function may return, and the whole program shares.
_SHARED = (type, types.ModuleType, types.FunctionType, enum.Enum, np.dtype)


def _set_attributes(target: Any, state: Any) -> None:
    require(attributes_in(state) is not None, "its state is not a dict of attributes")
    attributes, slots = state if type(state) is tuple else (state, None)
    if attributes:
        vars(target).update(attributes)
    for name, value in (slots or {}).items():
        require(not name.startswith("__"), f"it sets the special attribute {name!r:.80}")
        setattr(target, name, value)


def _fill(target: Any, recipe: Recipe, has_own_state: bool) -> None:
    # Not the object's own attributes, which the file may have set.
    kind = type(target)
    for item in recipe.items:
        kind.append(target, item)
    for key, value in recipe.pairs:
        target[key] = value
    if recipe.state is not None and has_own_state:
        kind.__setstate__(target, recipe.state)
    elif recipe.state is not None:
        _set_attributes(target, recipe.state)


def _has_rest(recipe: Recipe) -> bool:
    return bool(recipe.items or recipe.pairs) or recipe.state is not None


def _holds_records(recipe: Recipe) -> bool:
    parts = [*recipe.args, *(recipe.state if type(recipe.state) is tuple else ())]
    return any(type(part) is Record for part in parts)


@contextlib.contextmanager
def _explained(name: str, is_registered: bool) -> Iterator[None]:
    try:
        yield
    except (UnbuildableError, MemoryError):
        raise
    except Exception as error:
        if is_registered:
            raise UnreadableError(
                f"{name} is registered, but cannot be rebuilt from its stored fields ({error!r}). "
                "If it has changed, load the file without registering it, and use the record"
            ) from error
        raise MalformedError(f"a {name} cannot be made ({error!s:.200})") from None


def _builder_for(recipe: Recipe, framework: Framework) -> Builder | None:
    name = dotted(recipe.maker)
    return _BUILDERS.get(name) or framework.builders().get(name)


def is_made_last(recipe: Recipe, framework: Framework) -> bool:
    """Return whether the object is made only after its state, which so cannot lead back to it."""
    builder = _builder_for(recipe, framework)
    return builder is not None and not builder.is_container


class Objects:
    """Makes the objects of one load."""

    def __init__(self, framework: Framework, example: object, budget: Budget) -> None:
        self.budget = budget
        self._framework = framework
        self._example = example
        #: The dotted names of what came back as records, in the file's order.
        self.unregistered: dict[str, None] = {}

    @functools.cached_property
    def _classes(self) -> Classes:
        return Classes(self._framework.registered(), self._example)

    def _record(self, name: str, recipe: Recipe | None) -> Record:
        self.unregistered[dotted(name)] = None
        return Record(name, recipe)

    def named(self, name: str) -> object:
        key = dotted(name)
        for constants in (_CONSTANTS, self._framework.constants()):
            if key in constants:
                return constants[key]
        for find in (self._classes.find, self._classes.find_member):
            if (found := find(key)) is not None:
                return found
        return self._record(name, None)

    def make(self, recipe: Recipe, read_rest: Callable[[object], None]) -> object:
        """`read_rest` fills in the recipe's items, pairs and state. It is given the object, or
        None if that cannot exist before them."""
        if recipe.maker == "copyreg:_reconstructor":
            return self._reconstructed(recipe, read_rest)
        name = dotted(recipe.maker)
        if recipe.data is not None:
            return self._tensor_with_class(recipe, read_rest)
        if builder := _builder_for(recipe, self._framework):
            return self._known(builder, recipe, read_rest)
        maker = self._classes.find(name)
        if maker is None:
            record = self._record(recipe.maker, recipe)
            read_rest(record)
            return record
        with _explained(name, is_registered=True):
            create = functools.partial(maker.__new__, maker) if recipe.is_new else maker
            made = create(*recipe.args, **recipe.keywords)
        return self._filled(made, recipe, read_rest)

    def _filled(self, made: Any, recipe: Recipe, read_rest: Callable[[object], None]) -> object:
        read_rest(made)
        require(not (_has_rest(recipe) and isinstance(made, _SHARED)), "it changes a shared value")
        with _explained(dotted(recipe.maker), is_registered=True):
            _fill(made, recipe, hasattr(type(made), "__setstate__"))
        return made

    def _known(
        self, builder: Builder, recipe: Recipe, read_rest: Callable[[object], None]
    ) -> object:
        name = dotted(recipe.maker)
        require(not recipe.keywords, f"a {name} has keywords")
        self.budget.spend_on(list(recipe.args), is_copied=True)
        if builder.is_container:
            with _explained(name, is_registered=False):
                made = builder.make(*recipe.args)
            read_rest(made)
            with _explained(name, is_registered=False):
                _fill(made, recipe, has_own_state=False)
            return made
        read_rest(None)
        if _holds_records(recipe):
            return Record(recipe.maker, recipe)
        has_more = bool(recipe.items or recipe.pairs) if builder.takes_state else _has_rest(recipe)
        require(not has_more, f"a {name} has fields that its type lacks")
        require(type(recipe.state) in (tuple, dict, type(None)), f"a {name} has a wrong state")
        self.budget.spend_on(recipe.state, is_copied=True)
        try:
            with _explained(name, is_registered=False):
                return builder.make(*([recipe.state] if builder.takes_state else []), *recipe.args)
        except UnbuildableError:
            return self._record(recipe.maker, recipe)

    def _tensor_with_class(self, recipe: Recipe, read_rest: Callable[[object], None]) -> object:
        kind = self.named(recipe.maker)
        if type(kind) is Record:
            record = Record(recipe.maker, recipe)
            read_rest(record)
            return record
        with _explained(dotted(recipe.maker), is_registered=False):
            made = self._framework.as_class(recipe.data, kind)
        read_rest(made)
        require(not (recipe.items or recipe.pairs), "a tensor has items")
        with _explained(dotted(recipe.maker), is_registered=False):
            self._framework.set_state(made, recipe.state)
        return made

    def _reconstructed(self, recipe: Recipe, read_rest: Callable[[object], None]) -> object:
        """Protocols 0 and 1 give an object's class, its built-in base and the base's value."""
        require(len(recipe.args) == 3, "an object lacks its class, base or value")
        kind, base, value = recipe.args
        is_plain = any(base is each for each in _BASES)
        require(not is_plain or base is object or type(value) is base, "its value has a wrong type")
        require(type(kind) is Record or isinstance(kind, type), "an object's class is no class")
        name = kind._name if type(kind) is Record else name_of(kind)
        require(name != recipe.maker, "an object's class is no class")
        recipe.maker, recipe.is_new = name, True
        is_registered = self._classes.find(dotted(name)) is not None
        if (
            is_plain
            and is_registered
            and base is not object
            and not _builder_for(recipe, self._framework)
        ):
            with _explained(dotted(name), is_registered=True):
                made = base.__new__(kind, value)
                if base in (dict, list, set):
                    base.__init__(made, value)
            return self._filled(made, recipe, read_rest)
        recipe.args = [] if base is object else [value]
        return self.make(recipe, read_rest)
