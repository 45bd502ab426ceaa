"""A scan accounts for every file of a folder or an archive, and takes whatever `open` takes."""

import datetime
import gzip
import json
import os
import pickle
import tarfile
import zipfile
from fractions import Fraction

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp

import tensorkeep.torch
from pickle_stand_ins import ELF, SOURCE, STAND_INS, calling, link_to, saved, tar_bytes
from pickle_support import torch_zip, zip_bytes
from support import FORMAT_FIXTURES, SHARED, run_cli

WEIGHTS = torch.nn.Linear(4, 2).state_dict()
CORPUS = SHARED / "corpus"
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def verdicts(folder):
    return {os.path.relpath(each.file, folder): each.verdict for each in tensorkeep.scan(folder)}


def failures(path, **options):
    """Return what fails a scan: names of imports, kinds of findings, and errors."""
    found = []
    for report in tensorkeep.scan(path, **options):
        found += [each.name for each in report.imports if not (each.harmless or each.allowed)]
        found += [each.kind for each in report.findings if not each.allowed]
        found += [report.error] if report.error else []
    return found


@pytest.mark.parametrize("name", STAND_INS)
def test_a_stand_in_fails_by_itself_in_a_folder_and_in_an_archive(name, tmp_path):
    file = STAND_INS[name](tmp_path)
    (alone,) = tensorkeep.scan(file)
    assert alone.verdict == "failed"
    if not name.endswith(("bz2", "xz", "flagged.zip", "crc.pt")):
        assert alone.findings or not all(each.harmless for each in alone.imports)
    assert verdicts(tmp_path) == {name: "failed"}
    (tmp_path / "all.tgz").write_bytes(tar_bytes({f"a/{name}": file.read_bytes()}, "w:gz"))
    assert [each.verdict for each in tensorkeep.scan(tmp_path / "all.tgz")] == ["failed"]


def test_every_file_has_a_verdict_and_the_summary_counts_them(tmp_path):
    write(
        tmp_path,
        {
            "model.safetensors": tensorkeep.torch.save(WEIGHTS),
            "config.json": b"{}",
            "README.md": b"# A model\n",
            "train.py": SOURCE,
            "labels.txt": b"cat\ndog\nbird\n",
            "openvino_model.bin": bytes(range(256)),
            ".hidden/head.pkl.gz": gzip.compress(pickle.dumps(Fraction(1, 3))),
            ".git/objects/00": b"x",
        },
    )
    os.mkfifo(tmp_path / "pipe")
    assert verdicts(tmp_path) == {
        "model.safetensors": "passed",
        "config.json": "passed",
        ".hidden/head.pkl.gz": "failed",
    } | dict.fromkeys(
        ["README.md", "train.py", "labels.txt", "openvino_model.bin", ".git", "pipe"],
        "not_examined",
    )
    done = run_cli("scan", tmp_path)
    assert done.returncode == 1
    assert done.stdout.endswith("9 files: 2 passed, 1 failed, 6 not examined\n")
    assert "train.py: not examined: Python code" in done.stdout
    allowed = ["scan", tmp_path, "--allow", "fractions.Fraction"]
    assert (run_cli(*allowed).returncode, run_cli(*allowed, "--strict").returncode) == (0, 3)


def test_members_that_are_not_examined_are_listed(tmp_path):
    members = {"w.pt": saved(torch.save, WEIGHTS)} | {f"{n}.md": b"Notes" for n in range(12)}
    file = write(tmp_path, {"m.tar": tar_bytes(members)}) / "m.tar"
    (report,) = json.loads(run_cli("scan", file, "--json").stdout)
    assert (report["verdict"], len(report["not_examined"])) == ("passed", 12)
    done = run_cli("scan", file, "--strict")
    assert done.returncode == 3
    assert "2 more" in done.stdout
    assert done.stdout.endswith("Not examined in archives: 12 members\n")


@pytest.mark.parametrize(
    ("name", "data", "phrase"),
    [
        ("a.7z", b"7z\xbc\xaf\x27\x1c" + bytes(40), "7z"),
        ("a.rar", b"Rar!\x1a\x07\x01\x00" + bytes(40), "RAR"),
        ("a.gz", gzip.compress(os.urandom(999))[:-30], "cut off"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("weights.bin", b"<html>Sign in</html>", "HTML"),
        ("pytorch_model.bin", bytes(range(256)), "damaged"),
        ("a.tar", tar_bytes({"config.json": link_to("missing")}), "leads to no file"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_read_fails_a_folder(name, data, phrase, tmp_path):
    write(tmp_path, {name: data, "model.safetensors": tensorkeep.torch.save(WEIGHTS)})
    (error,) = failures(tmp_path)
    assert name in error
    assert phrase in error


@pytest.mark.parametrize(
    ("members", "kind"),
    [
        ({"a/../../b": b""}, "archive_escape"),
        ({"a": link_to("."), "a/b": b""}, "archive_escape"),
        ({"a": {"type": tarfile.LNKTYPE, "linkname": "/a"}}, "archive_escape"),
        ({"a": {"type": tarfile.FIFOTYPE}}, "archive_device"),
        ({"a.py": SOURCE}, "python_source"),
        ({"a": ELF}, "native_code"),
        ({"a.rds": gzip.compress(b"X\n")}, "unread_format"),
        ({"a": b"{{ x.__class__ }}", "chat_template.jinja": link_to("a")}, "template"),
    ],
)
def test_what_unpacking_would_do_is_a_finding(members, kind, tmp_path):
    assert failures(write(tmp_path, {"a.tar": tar_bytes(members)})) == [kind]


def test_python_in_a_folder_is_a_finding_only_where_a_loader_looks_for_it(tmp_path):
    write(tmp_path, {"custom_generate/generate.py": SOURCE, "generate.py": SOURCE})
    assert verdicts(tmp_path) == {
        "custom_generate/generate.py": "failed",
        "generate.py": "not_examined",
    }


def test_both_members_of_one_name_are_examined(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.pkl", calling())
        with pytest.warns(UserWarning, match="Duplicate"):
            archive.writestr("a.pkl", pickle.dumps(1))
    assert failures(tmp_path) == ["os.system"]


def test_raw_values_that_start_like_something_else_pass(tmp_path):
    starts = [bytes([first, second]) for first in range(256) for second in (2, 0x8B, 0x9C, 0x9D)]
    noise = np.random.default_rng(0)
    values = [bytearray(start + noise.bytes(600)) for start in [*starts, b"MZ", b"BZh9"]]
    torch.save([torch.frombuffer(each, dtype=torch.uint8) for each in values], tmp_path / "a.pt")
    assert failures(tmp_path) == []


@pytest.mark.parametrize(
    "text", [b"checkpoints/\n*.pyc\n.env\n", b"cffi\nnumpy\n./own\n", b"cat\ndog\n.\n"]
)
def test_lines_that_start_like_a_pickle_are_text_unless_more_follows(text, tmp_path):
    second = text[: text.index(b"\n.") + 2] + pickle.dumps(Fraction(1, 3), 0)
    write(tmp_path, {"words.txt": text, "words.pkl": text, "words.bin": text, "two.txt": second})
    failing = dict.fromkeys(["words.pkl", "words.bin", "two.txt"], "failed")
    assert verdicts(tmp_path) == {"words.txt": "not_examined"} | failing


def test_an_index_of_no_known_kind_is_listed_with_a_reason(tmp_path):
    write(tmp_path, {"vectors.index": b"IxF2" + bytes(60), "labels.pkl": pickle.dumps([1])})
    _, index = tensorkeep.scan(tmp_path)
    assert index.verdict == "not_examined"
    assert list(index.not_examined) == [index.file]


def test_dates_with_a_zone_pass(tmp_path):
    now = datetime.datetime.now(datetime.timezone.utc)
    torch.save({"at": now, "time": now.time()}, tmp_path / "log.pt")
    assert verdicts(tmp_path) == {"log.pt": "passed"}


@pytest.mark.parametrize(
    "folder",
    [
        *sorted(FORMAT_FIXTURES.glob("*/")),
        *sorted(FORMAT_FIXTURES.parent.glob("code/*/")),
        *sorted(CORPUS.glob("*/")),
    ],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_packing_a_folder_changes_no_finding(folder, tmp_path):
    def outcome(path):
        reports = tensorkeep.scan(path)
        names = {each.name for report in reports for each in report.imports}
        kinds = {each.kind for report in reports for each in report.findings}
        return names, kinds - {"python_source", "script"}, any(each.error for each in reports)

    with tarfile.open(tmp_path / "all.tar", "w", dereference=True) as archive:
        archive.add(folder, "all")
    assert outcome(tmp_path / "all.tar") == outcome(folder)


def test_nesting_and_expansion_are_bounded(tmp_path):
    data = b"text"
    for _ in range(9):
        data = gzip.compress(data)
    assert "nested more than 8" in failures(write(tmp_path / "deep", {"a": data}))[0]

    inner = zip_bytes({f"{n}": bytes(1 << 20) for n in range(8)}, zipfile.ZIP_DEFLATED)
    outer = zip_bytes({f"{n}.zip": inner for n in range(8)}, zipfile.ZIP_DEFLATED)
    write(tmp_path / "wide", {"a.zip": outer})
    assert failures(tmp_path / "wide") == []
    assert "--max-bytes" in failures(tmp_path / "wide", max_bytes=20 << 20)[0]


def test_a_shard_is_examined_as_weights_whatever_its_name(tmp_path):
    index = json.dumps({"weight_map": {"w": "notes.md"}}).encode()
    write(tmp_path, {"pytorch_model.bin.index.json": index, "notes.md": b"Notes"})
    assert verdicts(tmp_path)["notes.md"] == "failed"


@pytest.fixture
def distributed(tmp_path):
    state = dict(WEIGHTS) | {"step": 3, "ratio": Fraction(1, 3)}
    dcp.save(state, checkpoint_id=tmp_path / "step", no_dist=True)
    return tmp_path / "step"


def test_every_piece_of_a_distributed_checkpoint_is_examined(distributed, tmp_path):
    with tarfile.open(tmp_path / "m.nemo", "w") as archive:
        archive.add(distributed, "./model_weights")
    for path in (distributed, *distributed.iterdir(), tmp_path / "m.nemo"):
        assert failures(path) == ["fractions.Fraction"]
        assert failures(path, allow="fractions.Fraction") == []
    (distributed / ".metadata").unlink()
    assert "no .metadata" in failures(distributed)[0]


def test_a_piece_is_found_in_any_file_that_the_index_names(distributed):
    index = pickle.loads((distributed / ".metadata").read_bytes())
    place = next(iter(index.storage_data.values()))
    data = torch_zip({"a": calling()[2:-1]})
    place.relative_path, place.offset, place.length = "notes.md", 5, len(data)
    write(
        distributed, {".metadata": pickle.dumps(index), "notes.md": b"Notes" + data + bytes(70000)}
    )
    assert failures(distributed, allow="fractions.*") == ["os.system"]


def test_a_file_leads_to_the_others_of_its_model(tmp_path):
    tensorkeep.torch.save_file(WEIGHTS, tmp_path / "model.safetensors")
    (tmp_path / "plan.json").write_text('{"*": 0}')
    split = ["split", tmp_path / "model.safetensors", tmp_path / "ranks", "--tp", "2"]
    assert run_cli(*split, "--plan", tmp_path / "plan.json").returncode == 0
    reports = tensorkeep.scan(tmp_path / "ranks" / "tensorkeep.pieces.json")
    assert [each.format for each in reports] == ["safetensors"] * 2


def opens(path):
    try:
        tensorkeep.open(path, skip_unsupported=True)
    except (tensorkeep.SafetensorError, OSError, ValueError):
        return False
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "folder", sorted(FORMAT_FIXTURES.glob("[a-z]*")), ids=lambda each: each.name
)
def test_whatever_opens_is_read_to_the_end(folder):
    paths = [each for each in folder.iterdir() if opens(each)]
    paths += [each.with_suffix("") for each in folder.rglob("*.index") if opens(each)]
    errors = [each.error for path in paths for each in tensorkeep.scan(path) if each.error]
    assert errors == []


@pytest.mark.skipif(not CORPUS.exists(), reason="needs ../shared/corpus")
def test_of_real_files_only_those_with_code_of_their_own_fail():
    with_code = {
        "chemprop_lightning.ckpt",
        "silero_vad.jit",
        "vdsr_epoch_50.pth",
        "fsrcnn_ckpt.meta",
    }
    for path in [CORPUS, *json.loads((CORPUS / "expected.json").read_text())]:
        reports = tensorkeep.scan(CORPUS / path)
        failed = {os.path.basename(each.file) for each in reports if each.verdict == "failed"}
        assert failed == with_code & {os.path.basename(each.file) for each in reports}
        assert not any(each.error for each in reports)
    listed = {each.file for each in tensorkeep.scan(CORPUS)}
    assert listed == {str(each) for each in CORPUS.rglob("*") if each.is_file()}
