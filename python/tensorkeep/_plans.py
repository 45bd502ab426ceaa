"""Plans, which say what part of each tensor a rank gets. See docs/ranks.md."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorkeep import _native
from tensorkeep._typing import Path

Plan: TypeAlias = Mapping[str, Any] | Path | None


def _builtin_plan_at(model: Any) -> str:
    """The config of a list of shards lies beside the first."""
    return _native.builtin_plan_at(model[0] if model and isinstance(model, list | tuple) else model)


def plan_for(model: Mapping[str, Any] | Path | Sequence[Path]) -> dict[str, Any]:
    """Return the built-in plan for a config, or for the `config.json` of a model's path."""
    if isinstance(model, Mapping):
        # Only plain values matter, and a config may hold others.
        plain = {key: value for key, value in model.items() if isinstance(value, str | int)}
        text = _native.builtin_plan(json.dumps(plain))
    else:
        text = _builtin_plan_at(model)
    plan: dict[str, Any] = json.loads(text)
    return plan


def plan_text(plan: Plan, model: Any) -> str:
    """Return the JSON of a dict, of JSON text, of a file, or of the built-in plan for None."""
    if plan is None:
        return _builtin_plan_at(model)
    if isinstance(plan, Mapping):
        return json.dumps(dict(plan))
    if isinstance(plan, str) and plan.lstrip("\ufeff \t\r\n").startswith("{"):
        return plan
    with open(os.fspath(plan), "rb") as file:
        data = file.read()
    return data.decode(json.detect_encoding(data))
