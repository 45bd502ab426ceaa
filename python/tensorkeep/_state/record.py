"""What stands for an object whose class the loading program has not registered."""

import reprlib
from typing import Any, NoReturn

from tensorkeep._errors import SafetensorError, printable
from tensorkeep._state.format import Recipe
from tensorkeep._state.names import dotted, name_of


class InertError(SafetensorError, TypeError):
    """A record was used as what it stands for."""


class RecordWarning(UserWarning):
    """A load gave records in the place of objects."""

    __module__ = "tensorkeep"


def attributes_in(state: object) -> dict[Any, Any] | None:
    """Return None unless the state is what pickle takes for attributes and slots."""
    parts: tuple[Any, ...] = state if type(state) is tuple and len(state) == 2 else (state,)
    if not all(part is None or isinstance(part, dict) for part in parts):
        return None
    return {name: value for part in parts for name, value in (part or {}).items()}


class Record:
    """The name and the fields of a stored object, class or function. It has no behaviour.

    Each field can also be read as an attribute or an item. Saving a record stores what was read.
    """

    __module__ = "tensorkeep"
    __slots__ = ("_name", "_recipe")

    def __init__(self, name: str, recipe: Recipe | None = None) -> None:
        self._name = name
        #: None for a class or a function itself.
        self._recipe = recipe

    @property
    def class_name(self) -> str:
        """Such as "transformers.training_args.TrainingArguments"."""
        return dotted(self._name)

    @property
    def fields(self) -> dict[Any, Any]:
        """A new dict of its arguments and items, by name or position, and its attributes."""
        recipe = self._recipe
        if recipe is None:
            return {}
        values = [*recipe.args, *recipe.items]
        fields: dict[Any, Any] = dict(zip(recipe.names or range(len(values)), values, strict=False))
        if recipe.data is not None:
            fields["data"] = recipe.data
        attributes = attributes_in(recipe.state)
        fields.update(recipe.keywords)
        fields.update({"state": recipe.state} if attributes is None else attributes)
        fields.update(recipe.pairs)
        return fields

    def _advice(self) -> str:
        return printable(
            f"This is an inert record of {self.class_name}. To load the real one, give it to "
            "`tensorkeep.register_classes` first, or name it with `--allow`"
        )

    def __getattr__(self, name: str) -> Any:
        # Libraries probe for special methods, and `copy` does so before the slots are set.
        if name in self.__slots__ or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        try:
            return self.fields[name]
        except KeyError:
            raise AttributeError(f"There is no field {name!r}. {self._advice()}") from None

    def __getitem__(self, key: object) -> Any:
        fields = self.fields
        if key not in fields and type(key) is int and self._recipe and self._recipe.names:
            return self._recipe.args[key]
        try:
            return fields[key]
        except KeyError:
            raise KeyError(f"There is no field {key!r}. {self._advice()}") from None

    def __iter__(self) -> NoReturn:
        raise InertError(
            f"A record cannot be iterated over, but its `fields` can. {self._advice()}"
        )

    def __call__(self, *_args: object, **_keywords: object) -> NoReturn:
        raise InertError(f"A record cannot be called. {self._advice()}")

    def _constant(self) -> tuple[object, ...] | None:
        """Return a key for a record of a name and a few scalars, as an enum's member is."""
        recipe = self._recipe
        if recipe is None:
            return (self.class_name,)
        has_more = recipe.keywords or recipe.items or recipe.pairs
        if has_more or recipe.state is not None or not recipe.args:
            return None
        is_plain = all(type(each) in (str, int, float, bool, bytes) for each in recipe.args)
        return (self.class_name, *recipe.args) if is_plain else None

    def __eq__(self, other: object) -> bool:
        key = self._constant()
        if type(other) is not Record:
            # "Not equal" would send the program down the wrong branch, where torch gave an error.
            kind = other if self._recipe is None else type(other)
            is_its_class = (
                hasattr(kind, "__qualname__") and dotted(name_of(kind)) == self.class_name
            )
            if is_its_class or (isinstance(other, str | int) and key == (self.class_name, other)):
                raise InertError(f"A record cannot be compared with a real value. {self._advice()}")
            return NotImplemented
        return self is other or (key is not None and key == other._constant())

    def __lt__(self, _other: object) -> NoReturn:
        raise InertError(f"A record has no order. {self._advice()}")

    __le__ = __gt__ = __ge__ = __lt__

    def __hash__(self) -> int:
        return hash(self._constant() or id(self))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        fields = "" if self._recipe is None else f", {self.fields!r}"
        return f"Record({self.class_name!r}{fields})"
