"""The `tensorkeep` command."""

import json
import re
import unicodedata

import numpy as np
import pytest

import tensorkeep
from support import CLI, MIB, entry, file_bytes, run_cli, run_python, write_sparse
from system_needs import IS_LINUX
from tensorkeep.numpy import save_file

HOSTILE = [
    "\x1b[2Jclear",
    "two\nlines",
    "bell\a",
    "\u202ereversed",
    "\x9b31m",
    'q"\\',
    "\0",
    "{}%s",
]


@pytest.fixture
def model(path):
    tensors = {f"layers.{n}.{part}": np.ones((2, 3), "f4") for n in range(12) for part in "qk"}
    save_file(tensors | {"ids": np.arange(1000)}, path, {"format": "pt"})
    return path


def rows(*arguments):
    """Return the lines that `inspect` prints, with the padding between columns removed."""
    done = run_cli("inspect", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return [re.sub(r"(?<=\S) +", " ", line[2:]) for line in done.stdout.splitlines()]


def tree(path, shapes):
    write_sparse(path, shapes)
    lines = rows(path)
    return [line.split(" U8 ")[0] for line in lines[len(lines) - lines[::-1].index("") + 1 :]]


def test_inspect_shows_totals_dtypes_and_metadata(model):
    lines = rows(model)
    assert f"({model.stat().st_size:,} bytes)" in lines[2]
    assert {
        "tensors 25",
        "parameters 1,144",
        "I64 1 tensor 1,000 parameters 8.0 kB",
        "F32 24 tensors 144 parameters 576 B",
        "format pt",
        "layers.{0..11} (x12)",
        "  q F32 [2, 3] 24 B",
    } <= set(lines)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (
            {f"h.{n}.w": (2 if n == 2 else 1,) for n in range(5)},
            ["h", "  {0..1,3..4}.w (x4)", "  2.w"],
        ),
        (
            {f"a.b.{n}.mlp.experts.{e}.w": (1,) for n in range(2) for e in range(3)},
            ["a.b.{0..1}.mlp.experts.{0..2}.w (x6)"],
        ),
        (dict.fromkeys(["x.01", "x.1", "x.2"], (1,)), ["x", "  {1..2} (x2)", "  01"]),
        (dict.fromkeys(["a.b", "a.b.c", "a.bc"], (1,)), ["a", "  b", "    c", "  bc"]),
        (dict.fromkeys(["n10", "n9", ""], (1,)), ['""', "n9", "n10"]),
    ],
)
def test_only_numbered_siblings_with_equal_content_fold(shapes, expected, path):
    assert tree(path, shapes) == expected


def test_a_long_listing_is_cut_unless_all_is_asked_for(path):
    save_file({f"t{n}": np.ones(1) for n in range(300)}, path, {"note": "x" * 500})
    assert rows(path)[-1] == "... and 100 more; --all lists them"
    assert "note " + "x" * 500 not in rows(path)
    everything = rows(path, "--all")
    assert [line.split()[0] for line in everything[-300:]] == [f"t{n}" for n in range(300)]
    assert "note " + "x" * 500 in everything


def test_json_holds_everything(model):
    report = json.loads(run_cli("inspect", model, "--json").stdout)
    tensors = report.pop("tensors")
    assert len(tensors) == 25
    assert {"name": "ids", "dtype": "I64", "shape": [1000], "bytes": 8000} in tensors
    assert report == {
        "file": str(model),
        "format": "safetensors",
        "bytes": model.stat().st_size,
        "parameters": 1144,
        "dtypes": {
            "I64": {"tensors": 1, "parameters": 1000, "bytes": 8000},
            "F32": {"tensors": 24, "parameters": 144, "bytes": 576},
        },
        "metadata": {"format": "pt"},
        "files": [model.as_posix()],
        "skipped": [],
        "quantized": [],
    }


def assert_plain_text(text):
    assert {each for each in text if unicodedata.category(each) in ("Cc", "Cf")} == {"\n"}
    assert "\nlines" not in text


@pytest.mark.parametrize("options", [(), ("--all",), ("--json",)])
def test_hostile_names_stay_text(options, tmp_path):
    file = tmp_path / ("\x1b[1m\udcff" if IS_LINUX else "\x9b1m\u2066")
    save_file({name: np.ones(1) for name in HOSTILE}, file, {name: name for name in HOSTILE})
    done = run_cli("inspect", file, *options)
    assert done.returncode == 0, done.stderr
    assert_plain_text(done.stdout)
    if "--json" in options:
        assert {each["name"] for each in json.loads(done.stdout)["tensors"]} == set(HOSTILE)


@pytest.mark.parametrize("name", HOSTILE, ids=ascii)
def test_hostile_names_stay_text_in_errors(name, path):
    path.write_bytes(file_bytes({name: entry("U8", [1], 1, 2)}, b"ab"))
    assert_plain_text(run_cli("verify", path).stderr)


def test_deep_names_take_memory_in_proportion_to_the_header(path):
    write_sparse(path, {f"n{n}.{'a.' * 15}{leaf}": (0,) for n in range(50_000) for leaf in "xy"})
    peak = run_python(
        """
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
        """,
        CLI,
        "inspect",
        path,
    )
    assert int(peak) < 12 * path.stat().st_size + 16 * MIB


def test_a_name_of_very_many_parts_is_shown(path):
    assert len(tree(path, {"a." * 200_000: (1,), "a." * 100_000: (1,)})) == 3


def test_verify_checks_every_file_and_fails_if_any_does(model):
    cut = model.with_name("cut")
    cut.write_bytes(model.read_bytes()[:-1])
    passed = run_cli("verify", "--threads", 1, model)
    assert (passed.returncode, passed.stderr) == (0, "")
    assert passed.stdout == f"{model}: ok (25 tensors, 8.6 kB, no checksums)\n"
    failed = run_cli("verify", cut, model)
    assert (failed.returncode, failed.stdout) == (1, passed.stdout)
    assert re.fullmatch(rf"error: {re.escape(cut.as_posix())}.*truncated.*\n", failed.stderr)


@pytest.mark.parametrize("command", ["inspect", "verify"])
@pytest.mark.parametrize("name", ["missing", "", "empty"])
def test_bad_input_exits_with_1(command, name, tmp_path):
    (tmp_path / "empty").touch()
    done = run_cli(command, tmp_path / name)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"error: {(tmp_path / name).as_posix()}")


@pytest.mark.parametrize(
    "line",
    ["", "unknown", "inspect", "verify", "inspect a b", "inspect a --no", "verify --threads 0 a"],
)
def test_wrong_usage_exits_with_2(line):
    done = run_cli(*line.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ")


def test_output_that_cannot_be_written_is_an_error(model):
    with model.open("rb") as read_only:
        done = run_cli("inspect", model, stdout=read_only)
    assert done.returncode == 1
    assert "standard output" in done.stderr


def test_help_and_version_succeed():
    helped, version = run_cli("--help"), run_cli("--version")
    assert (helped.returncode, version.returncode) == (0, 0)
    assert "inspect" in helped.stdout
    assert version.stdout == f"tensorkeep {tensorkeep.__version__}\n"
