"""`--allow` passes what a team names, and nothing that only looks like it."""

import json
import pickle
from fractions import Fraction

import pytest
import torch
import transformers

import tensorkeep
from pickle_support import text
from support import run_cli


def passes(path, *allow):
    return all(each.verdict != "failed" for each in tensorkeep.scan(path, allow=allow))


def test_a_trainers_arguments_pass_with_the_names_that_the_manual_gives(tmp_path):
    torch.save(transformers.TrainingArguments(tmp_path), file := tmp_path / "training_args.bin")
    names = [
        "transformers.training_args.*",
        "transformers.trainer_utils.*",
        "transformers.trainer_pt_utils.AcceleratorConfig",
        "accelerate.state.PartialState",
        "accelerate.utils.dataclasses.*",
    ]
    assert not passes(file, *names[1:])
    done = run_cli("scan", *(f"--allow={name}" for name in names), file)
    assert done.returncode == 0, done.stdout
    assert "allowed  calls  transformers.training_args.TrainingArguments" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_of_names_however_it_was_saved(encoding, ending, tmp_path):
    (file := tmp_path / "a.pkl").write_bytes(pickle.dumps([Fraction(1, 3), print]))
    lines = ["fractions.Fraction  # ours", "", "# builtins.*", "\tbuiltins.print "]
    (names := tmp_path / "names.txt").write_text(ending.join(lines), encoding, newline="")
    (report,) = json.loads(run_cli("scan", "--allow-file", names, file, "--json").stdout)
    assert report["verdict"] == "passed"
    assert [(each["harmless"], each["allowed"]) for each in report["imports"]] == [
        (False, True)
    ] * 2
    names.write_text(ending.join(lines[:3]), encoding, newline="")
    assert tensorkeep.scan(file, allow_file=names)[0].verdict == "failed"


def test_a_missing_file_of_names_is_an_error(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(1))
    done = run_cli("scan", tmp_path, "--allow-file", tmp_path / "names.txt")
    assert (done.returncode, "names.txt" in done.stderr) == (1, True)


def test_a_glob_does_not_reach_through_a_module_to_another(path):
    path.write_bytes(b"\x80\x04" + text("team.layers") + text("os.system") + b"\x93.")
    assert not passes(path, "team.*")
    assert passes(path, "team.layers.os.system")
    path.write_bytes(b"\x80\x04" + text("team.layers") + text("Block") + b"\x93.")
    assert passes(path, "team.*")


@pytest.mark.parametrize(
    "opcodes", [b"cteam\nBlock\n}b", b"cteam\nname\n)R" + text("system") + b"\x93", b"\x82\x01"]
)
def test_nothing_passes_a_changed_or_computed_import(opcodes, path):
    path.write_bytes(b"\x80\x04" + opcodes + b".")
    assert not passes(path, "*", "team.Block", "<a computed name>")


def test_a_glob_passes_a_finding_only_with_its_kind(tmp_path):
    (tmp_path / "config.json").write_text('{"auto_map": {"AutoModel": "team.Own"}}')
    ((finding,),) = (each.findings for each in tensorkeep.scan(tmp_path))
    assert "trust_remote_code" in finding.loader
    assert f"{finding.kind}:team.Own" in run_cli("scan", tmp_path).stdout
    assert not passes(tmp_path, "team.*", "*", "script:*")
    for name in ("team.Own", f"{finding.kind}:team.Own", f"{finding.kind}:team.*"):
        assert passes(tmp_path, name)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_one_finding(path):
    torch.jit.save(torch.jit.script(torch.nn.Sequential(torch.nn.Linear(1, 1))), path)
    assert not passes(path, "__torch__.*")
    assert passes(path, "__torch__.*", "torchscript")


def test_an_allowed_name_does_not_excuse_damage(path):
    path.write_bytes(pickle.dumps(Fraction(1, 3))[:-1])
    assert not passes(path, "fractions.Fraction")
