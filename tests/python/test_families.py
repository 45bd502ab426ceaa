"""Each family's export, its way back and its plan. tests/llama_cpp runs the exports."""

import json
from pathlib import Path

import pytest
import torch

import tensorkeep
from family_support import FAMILIES, distance, families_that, load_whole, outputs_of, tiny_family
from support import run_cli
from tensorkeep.torch import load_file, load_rank

ROUTERS = (".gate.", "_gate.", "router")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Gives the folder of a family's model, and its outputs."""
    known = {}

    def make(name):
        if name not in known:
            folder = tmp_path_factory.mktemp(name)
            known[name] = folder, outputs_of(tiny_family(folder, name))
        return known[name]

    return make


@pytest.mark.parametrize("name", families_that(lambda case: case.has_gguf))
def test_an_export_answers_for_every_key_and_reports_a_new_one(name, made, tmp_path):
    folder, _ = made(name)
    remarks = FAMILIES[name].remarks
    skipped = tensorkeep.convert(folder, tmp_path / "a.gguf", dry_run=True).skipped
    assert {key: why for key, why in skipped.items() if not any(map(key.count, remarks))} == {}
    assert all(any(remark in key for key in skipped) for remark in remarks), skipped

    original = (folder / "config.json").read_text()
    config = json.loads(original)
    config["next_year"] = config.get("text_config", {})["and_this"] = 1
    (folder / "config.json").write_text(json.dumps(config))
    try:
        added = tensorkeep.convert(folder, tmp_path / "a.gguf", dry_run=True).skipped
    finally:
        (folder / "config.json").write_text(original)
    inner = {"text_config.and_this"} if "text_config" in config else set()
    assert added.keys() - skipped.keys() == {"next_year"} | inner


@pytest.mark.parametrize("name", families_that(lambda case: case.has_gguf and case.comes_back))
def test_gguf_comes_back_as_the_same_model(name, made, tmp_path):
    folder, expected = made(name)
    tensorkeep.convert(folder, tmp_path / "a.gguf", durable=False)
    report = tensorkeep.convert(
        tmp_path / "a.gguf", tmp_path / "back", layout="transformers", durable=False
    )
    assert all(key.endswith(FAMILIES[name].left_on_return) for key in report.skipped)
    assert distance(outputs_of(load_whole(tmp_path / "back")), expected) < 1e-4


@pytest.mark.parametrize("name", FAMILIES)
def test_shares_are_halves_and_join_again_bit_for_bit(name, made, tmp_path):
    folder, _ = made(name)
    whole = load_file(folder / "model.safetensors")
    done = run_cli("split", folder, tmp_path / "ranks", "--tp", 2, "--pp", 2)
    assert done.returncode == 0, done.stderr
    tensorkeep.convert(tmp_path / "ranks", tmp_path / "joined.safetensors", durable=False)
    joined = load_file(tmp_path / "joined.safetensors")
    assert joined.keys() == whole.keys()
    assert all(torch.equal(joined[key], whole[key]) for key in whole)

    shares = [load_rank(folder, rank=rank, world_size=2) for rank in range(2)]
    for key, tensor in whole.items():
        held = sum(share[key].numel() for share in shares if key in share)
        if tensor.ndim > 1:
            is_whole = any(map(key.count, ROUTERS + FAMILIES[name].replicated))
            assert held == tensor.numel() * (2 if is_whole else 1), key


def described():
    return json.loads(run_cli("families", "--json").stdout)


def test_every_family_has_a_case():
    def types_in(settings):
        return {settings.get("model_type"), settings.get("text_config", {}).get("model_type")}

    tested = {case.model_type for case in FAMILIES.values()}
    tested = tested.union(*(types_in(case.settings) for case in FAMILIES.values()))
    assert [row for row in described() if not tested & set(row["model_types"])] == []


def docs_table():
    def row(family):
        types = ", ".join(f"`{each}`" for each in family["model_types"])
        gguf = f"`{family['gguf']}`" if family["gguf"] else "no"
        projector = ", and a projector" if family["projector"] else ""
        return f"| {family['title']} | {types} | {gguf}{projector} | {family['caveat']} |\n"

    return "| Family | `model_type` | GGUF | Note |\n|---|---|---|---|\n" + "".join(
        map(row, described())
    )


PAGE = Path(__file__).parents[2] / "docs/families.md"


def test_the_table_in_the_docs_is_the_codes():
    assert f"\n{docs_table()}\n" in PAGE.read_text(), f"Run `python {__file__}`"


if __name__ == "__main__":
    before, _, rest = PAGE.read_text().partition("| Family |")
    PAGE.write_text(before + docs_table() + rest[rest.index("\n\n") + 1 :])
