"""Renaming by rules with numbers, and by functions."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorkeep
from model_support import fixture_as, fixture_config, floats_of, write_folder
from support import assert_same
from tensorkeep import SafetensorError


def model_of(path, names, metadata=None):
    save_file({name: np.array(at) for at, name in enumerate(names)}, path, metadata)
    return tensorkeep.open(path)


def names_by_value(model):
    return sorted(model, key=lambda name: model[name].load())


@pytest.mark.parametrize(
    ("rules", "before", "after"),
    [
        (
            {"h.{}.attn": "layers.{}.sa"},
            "h.0.attn h.12.attn h.x.attn",
            "layers.0.sa layers.12.sa h.x.attn",
        ),
        ({"l{}.e{}": "{}/{}"}, "l1.e22.w l1.e.w", "1/22.w l1.e.w"),
        ({"{}": "{+1}"}, "a9.b10 c", "a10.b11 c"),
        ({"^{}.": "n{}."}, "3.a.4.b a.5.", "n3.a.4.b a.5."),
        ({"{}$": "<{}>"}, "a1.23 a1.b", "a1.<23> a1.b"),
        ({"^a{}$": "b{}"}, "a1 a1x xa1", "b1 a1x xa1"),
        ({"1{}": "x"}, "a12", "a12"),
        ({"_{}": ""}, "dense_12.w", "dense.w"),
        ({"h.{}": "h.{-2}"}, "h.2 h.4 h.010", "h.0 h.2 h.008"),
        ({"h.{}.": "h.{#}."}, "h.10.a h.10.b h.3.a v.h.7.a", "h.1.a h.1.b h.0.a v.h.0.a"),
        ({"x.": "h.", "h.{}": "h.{#}"}, "x.5 h.9 h.1", "h.1 h.2 h.0"),
        ({"h.{}.e.{}": "h.{}.e.{#}"}, "h.1.e.4 h.1.e.6 h.2.e.6", "h.1.e.0 h.1.e.1 h.2.e.0"),
        ({"a{}": "{x}{}"}, "a1", "{x}1"),
        # Braces that a name has are text, as are those of a new text whose old one has none.
        ({"a{}": "b{}{}"}, "a{}.w", "b{}{}.w"),
        ({"{}": "_"}, "h.1.{}", "h.1._"),
        ({"a": "{}{+1}"}, "a1", "{}{+1}1"),
        ({"aa": "a", "$": "!", "^": "?"}, "aaaaa", "?aaa!"),
    ],
)
def test_rules_take_numbers(rules, before, after, path):
    assert names_by_value(model_of(path, before.split()).rename(rules)) == after.split()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"h.{}": "h.{-2}"}, "'h.1'.* would give it the number -1"),
        ({"h.{}": "{}.{}"}, "more places for numbers"),
        ({"h.{}": "h"}, "would both be named 'h'"),
    ],
)
def test_a_rule_that_cannot_be_applied_is_an_error(rules, message, path):
    with pytest.raises(SafetensorError, match=message):
        model_of(path, ["h.1", "h.2"]).rename(rules)


def test_a_function_is_asked_once_for_each_name_and_tied_name(path, tmp_path):
    asked = []

    def new_name(name):
        asked.append(name)
        return None if name in ("a", "b") else name.upper()

    model = model_of(path, "abc", {"tied": "a"})
    renamed = model.rename(new_name)
    assert asked == ["a", "b", "c", "tied"]
    assert (names_by_value(renamed), list(model)) == (["TIED", "C"], ["a", "b", "c"])
    report = renamed.save(tmp_path / "out.safetensors")
    assert (report.deselected, len(asked)) == (1, 4)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda name: None, SafetensorError, "leaves out every tensor"),
        (lambda name: "x", SafetensorError, "would both be named 'x'"),
        (lambda name: True, TypeError, "the new name of 'a' must be a str"),
        (lambda name: {}[name], KeyError, "a"),
    ],
)
def test_a_bad_function_fails_at_once(function, error, message, path):
    with pytest.raises(error, match=message):
        model_of(path, "ab").rename(function)


def test_a_function_keeps_a_quantized_weight_whole(tmp_path):
    tensors = fixture_as("awq", "a") | fixture_as("awq", "b")
    model = tensorkeep.open(write_folder(tmp_path / "in", tensors, fixture_config("awq")))
    with pytest.raises(SafetensorError, match=r"leaves out 'a\.scales'"):
        model.rename(lambda name: None if name == "a.scales" else name)
    renamed = model.rename(lambda name: "c" + name[1:] if name[0] == "a" else None)
    with pytest.warns(UserWarning, match="may no longer fit"):
        renamed.save(tmp_path / "out")
    assert_same(floats_of(tmp_path / "out"), {"c.weight": floats_of(tmp_path / "in")["a.weight"]})
