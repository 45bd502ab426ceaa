"""What an ordinary download has besides its model passes a scan, and hides nothing."""

import json
import pickle
import shutil
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.fabric.utilities.data import AttributeDict

import tensorkeep
from code_stand_ins import FIXTURES, REACHING, gguf_file, text_file
from pickle_stand_ins import calling, link_to, saved, tar_bytes
from support import FORMAT_FIXTURES, run_cli
from test_scan_code import constant, field, found_in, node
from test_scan_folders import failures, verdicts, write

APPLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(40)
VOCABULARY = FIXTURES / "ordinary" / "vocabulary"
FILL = field(10, field(1, "fill_table"))


@pytest.mark.parametrize(
    ("name", "data", "verdict"),
    [
        ("results.json", b"{'loss': 1, 'note': '\\u00e9'}", "not_examined"),
        ("log.json", b'{"loss": [1,', "not_examined"),
        ("chart.yaml", b"a: {{ .b }}\n{{- if c }}\nd: [", "not_examined"),
        ("._config.json", APPLE, "not_examined"),
        ("config.json", APPLE, "failed"),
        ("._a.jinja", APPLE + REACHING.encode(), "failed"),
        ("generation_config.json", b"{'a': 1}", "failed"),
        ("a.json", b"{'_target_': 'own.Own'}", "failed"),
        ("a.json", b'{"_t\\u0061rget_": "own.Own" "a"}', "failed"),
        ("a.json", '{"_target_": "own.Own"}'.encode("utf-16"), "failed"),
        ("a.yaml", b"a: ]\nb: !!python/name:own.Own", "failed"),
    ],
)
def test_malformed_text_fails_a_folder_only_if_it_may_matter(name, data, verdict, tmp_path):
    write(tmp_path, {name: data, "other.json": b"{}"})
    assert verdicts(tmp_path) == {name: verdict, "other.json": "passed"}
    assert failures(tmp_path / name)


def test_an_archive_from_macos_passes(tmp_path):
    members = {"config.json": b"{}", "._config.json": APPLE, "._train.py": APPLE}
    assert failures(write(tmp_path, {"m.tar": tar_bytes(members)})) == []


@pytest.mark.parametrize("pattern", ["flax/*.msgpack", "paddle/json/*.pdiparams", None])
def test_a_download_that_was_cut_off_fails(pattern, tmp_path):
    whole = min(FORMAT_FIXTURES.glob(pattern)) if pattern else gguf_file("{{ a }}")(tmp_path)
    assert failures(whole) == []
    (cut := tmp_path / f"cut{whole.suffix}").write_bytes(whole.read_bytes()[:-9])
    assert [each.verdict for each in tensorkeep.scan(cut)] == ["failed"]


def test_an_empty_model_fails(tmp_path):
    assert "empty" in failures(write(tmp_path, {"model.onnx": b""}))[0]


def test_a_shard_cannot_hide_in_gits_folder(tmp_path):
    index = json.dumps({"weight_map": {"w": "./.git/a.bin"}}).encode()
    write(tmp_path, {"pytorch_model.bin.index.json": index, ".git/a.bin": calling()})
    assert "Git's own folder" in failures(tmp_path)[0]


def test_links_cannot_multiply_the_work(tmp_path):
    for count, expected in [(10, 0), (100, 1)]:
        links = {f"{n}.json": link_to("a") for n in range(count)}
        write(tmp_path, {"m.tar": tar_bytes({"a": b"[]".ljust(1 << 20)} | links)})
        assert ["repeat its members" in each for each in failures(tmp_path)] == [True] * expected


def test_a_path_that_cannot_be_unpacked_is_refused(tmp_path):
    write(tmp_path, {"m.tar": tar_bytes({"a/" * 2000 + "b": b"", "c": link_to("a")})})
    assert failures(tmp_path) == []
    write(tmp_path, {"m.tar": tar_bytes({"a/" * 3000 + "b": b""})})
    assert "more than 4,096 bytes" in failures(tmp_path)[0]


@pytest.mark.parametrize("name", ["./a//b/c", "a/./b/c/d"])
def test_a_member_is_behind_a_link_however_its_path_is_spelled(name, tmp_path):
    members = {"a/b": link_to("."), name: b""}
    assert failures(write(tmp_path, {"m.tar": tar_bytes(members)})) == ["archive_escape"]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_pieces_may_not_overlap(tmp_path):
    dcp.save({"a": torch.ones(1), "b": torch.ones(1)}, checkpoint_id=tmp_path, no_dist=True)
    index = pickle.loads((tmp_path / ".metadata").read_bytes())
    max(index.storage_data.values(), key=lambda place: place.offset).offset = 1
    assert "overlap" in failures(write(tmp_path, {".metadata": pickle.dumps(index)}))[0]


def test_lightnings_hyperparameters_pass(tmp_path):
    data = saved(torch.save, {"hyper_parameters": AttributeDict(rate=1)})
    assert failures(write(tmp_path, {"last.ckpt": data})) == []


def test_an_agent_passes_with_the_names_that_the_manual_gives():
    agent = FORMAT_FIXTURES / "archive" / "ppo.zip"
    assert "in member 'data', member 'policy_class.pkl'" in run_cli("scan", agent).stdout
    names = ["stable_baselines3.common.*", "gymnasium.spaces.*", "numpy.random.*"]
    assert failures(agent, allow=names) == []


def test_a_report_warns_against_allowing_cloudpickle(tmp_path):
    path = text_file("a.pkl", b"ccloudpickle.cloudpickle\n_make_function\n.")(tmp_path)
    assert "to pass any code" in run_cli("scan", path, "--allow", "cloudpickle.*").stdout


def test_torchserves_own_handlers_and_paddles_own_programs_pass(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.mar", "w") as archive:
        archive.writestr("MAR-INF/MANIFEST.json", '{"model": {"handler": "image_classifier"}}')
    shutil.copy(FORMAT_FIXTURES / "paddle" / "protobuf" / "inference.pdmodel", tmp_path)
    shutil.copy(FORMAT_FIXTURES / "paddle" / "json" / "inference.json", tmp_path)
    assert set(verdicts(tmp_path).values()) == {"passed"}


def number(tag, value):
    return bytes([tag << 3, value])


def vocabulary_model(tmp_path, *nodes, bound=0, more=b""):
    """As TensorFlow writes one: the function's first argument is the path of the vocabulary."""
    operation = field(2, "InitializeTableFromTextFileV2")
    read = field(3, field(1, "read"), operation, field(3, "table"), field(3, "path"))
    arguments = [field(2, field(1, name)) for name in ("path", "table")]
    graph = [
        node("asset", "Placeholder"),
        node("variable", "VarHandleOp", shared_name=field(2, "variable")),
        node("assign", "AssignVariableOp", "variable", "asset"),
        node("value", "ReadVariableOp", "variable"),
        node("call", "StatefulPartitionedCall", "value", "table", f=FILL),
        constant("own", "elsewhere"),
        field(2, field(1, field(1, field(1, "fill_table"), *arguments), read)),
    ]
    objects = [field(1, field(5)), field(1, field(12))]
    binding = field(2, field(1, "fill_table"), field(2, number(2, bound), number(2, 1)))
    asset = field(6, field(1, field(1, "asset:0")), field(2, "words.txt"))
    meta = field(2, field(2, *graph, *nodes), asset, field(7, *objects, binding), more)
    return text_file("saved_model.pb", (VOCABULARY / "saved_model.pb").read_bytes() + meta)(
        tmp_path
    )


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        ([node("again", "StatefulPartitionedCall", "own", "table", f=FILL)], {}),
        ([node("again", "fill_table", "own", "table")], {}),
        ([node("again", "If", "own", "value", then_branch=FILL)], {}),
        ([node("again", "AssignVariableOp", "variable", "own")], {}),
        ([node("again", "Identity", "variable")], {}),
        ([node("again", "VarHandleOp", shared_name=field(2, "variable"))], {}),
        ([constant("value", "elsewhere")], {}),
        ([], {"bound": 1}),
        ([], {"more": field(5, field(2, field(1, field(2, field(1, "value:0")))))}),
    ],
)
def test_a_vocabulary_passes_only_from_the_models_assets(nodes, options, tmp_path):
    assert found_in(vocabulary_model(tmp_path)) == set()
    assert found_in(vocabulary_model(tmp_path, *nodes, **options)) == {
        "tensorflow_operation:tf.raw_ops.InitializeTableFromTextFileV2"
    }
