"""Models in archives: which members are models, and what becomes of the other files."""

import gzip
import json
import pickle
import shutil
import zipfile
from fractions import Fraction
from pathlib import Path

import joblib
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers

import tensorkeep
import tensorkeep.torch
from archive_support import SAFETENSORS, WEIGHTS, below, contents_of, saved, tar_bytes, written
from pickle_support import refusal, zip_bytes
from quantized_support import tiny_model, train_bpe
from remote_support import Web, isolate
from support import FORMAT_FIXTURES, MIB, assert_same, run_cli, run_python

FIXTURES = FORMAT_FIXTURES / "archive"


def loaded(target, **options):
    return tensorkeep.open(target, "pt", **options).load()


def names_in(folder):
    return sorted(contents_of(folder))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = tiny_model(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="200kB")
    train_bpe(folder)
    return folder


@pytest.mark.parametrize("prefix", ["./", "export/model/"])
def test_a_packed_transformers_folder_converts_as_the_folder_does(llama, prefix, tmp_path):
    noise = {f"{prefix}._config.json": b"\0\5\x16\7", "__MACOSX/._model.safetensors": b"\0\5"}
    members = contents_of(llama, prefix) | noise | {"code/inference.py": b"pass\n"}
    file = written(tmp_path / "model.tar.gz", tar_bytes(members, mode="w:gz"))
    (tmp_path / "config.json").write_text('{"model_type": "another"}')
    report = tensorkeep.convert(file, tmp_path / "out")
    assert any("code/inference.py" in name for name in report.skipped)
    tensorkeep.convert(llama, tmp_path / "plain")
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "plain")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert_same(model.state_dict(), loaded(llama))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("the").input_ids
    assert tensorkeep.plan_for(file) == tensorkeep.plan_for(llama)
    assert run_cli("split", file, tmp_path / "ranks", "--tp", 2).returncode == 0


def test_a_packed_folder_becomes_gguf_and_a_packed_gguf_a_folder(llama, tmp_path):
    file = written(tmp_path / "a.zip", zip_bytes(contents_of(llama, f"{llama.name}/")))
    tensorkeep.convert(file, tmp_path / "packed.gguf")
    tensorkeep.convert(llama, tmp_path / "plain.gguf")
    data = (tmp_path / "plain.gguf").read_bytes()
    assert (tmp_path / "packed.gguf").read_bytes() == data
    for name, packed in [
        ("m.gguf.gz", gzip.compress(data)),
        ("m.tar", tar_bytes({"m.gguf": data})),
    ]:
        back = tmp_path / f"from-{name}"
        tensorkeep.convert(written(tmp_path / name, packed), f"{back}/", layout="transformers")
        assert_same(loaded(back), loaded(llama))
    tensorkeep.convert(tmp_path / "m.gguf.gz", tmp_path / "m.gguf")


def test_only_the_archives_own_config_says_what_is_quantized(llama, tmp_path):
    tensorkeep.convert(llama, tmp_path / "q", quantize="fp8")
    wanted = loaded(tmp_path / "q", dequantize=True)
    file = written(tmp_path / "q.tar", tar_bytes(contents_of(tmp_path / "q")))
    assert_same(loaded(file, dequantize=True), wanted)
    tensorkeep.convert(file, tmp_path / "floats", dequantize=True)
    assert "quantization_config" not in (tmp_path / "floats/config.json").read_text()

    # One compressed file stands where the plain one did.
    plain = tmp_path / "q/model.safetensors"
    packed = written(tmp_path / "q/model.safetensors.gz", gzip.compress(plain.read_bytes()))
    plain.unlink()
    for target in (packed, packed.parent):
        assert_same(loaded(target, dequantize=True), wanted)
    tensorkeep.convert(packed.parent, tmp_path / "again")
    assert "config.json" in names_in(tmp_path / "again")
    assert packed.name not in names_in(tmp_path / "again")

    beside = written(tmp_path / "q/other.tar", tar_bytes({"model.safetensors": SAFETENSORS}))
    tensorkeep.convert(beside, tmp_path / "bare")
    assert names_in(tmp_path / "bare") == ["model.safetensors"]


def test_nemos_config_and_tokenizer_are_carried_or_reported(tmp_path):
    report = tensorkeep.convert(FIXTURES / "speech.nemo", tmp_path / "out")
    assert sorted(name.split("_")[-1] for name in report.copied) == ["config.yaml", "vocab.txt"]
    report = tensorkeep.convert(FIXTURES / "speech.nemo", tmp_path / "one.safetensors")
    assert "(other files)" in report.skipped


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_nemos_ties_and_hashed_files(mode, tmp_path):
    state = WEIGHTS | {"head": WEIGHTS["weight"], "row": WEIGHTS["weight"][1]}
    mark = "705f11d22dc04b169effc35ce5cd1361_"
    members = {
        "./model_config.yaml": b"a: 1\n",
        "./model_weights.ckpt": saved(state),
        f"./{mark}tokenizer.model": b"\n\x07\n\x05<unk>",
        f"./{mark}stats.pkl": pickle.dumps(np.ones(2)),
    }
    file = written(tmp_path / "a.nemo", tar_bytes(members, mode=mode))
    assert_same(loaded(file), state)
    report = tensorkeep.convert(file, tmp_path / "out", tied="drop")
    assert sorted(report.copied) == [f"{mark}tokenizer.model", "model_config.yaml"]
    assert sorted(report.skipped) == [f"{mark}stats.pkl", "head"]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_zip_is_not_torchs_for_having_a_data_pkl(order, tmp_path):
    members = [("run/data.pkl", pickle.dumps(["cat"])), ("run/model.pt", saved(WEIGHTS))]
    assert_same(loaded(written(tmp_path / "a.zip", zip_bytes(dict(order(members))))), WEIGHTS)


def test_joblibs_own_compression_is_no_second_level(tmp_path):
    joblib.dump({"a": np.arange(3.0)}, tmp_path / "m", compress=3)
    members = {"model.joblib": (tmp_path / "m").read_bytes()}
    file = written(tmp_path / "model.tar.gz", tar_bytes(members, mode="w:gz"))
    assert_same(loaded(file), {"a": torch.arange(3.0, dtype=torch.float64)})
    assert run_cli("scan", file).returncode == 0


def test_compressed_pickles_share_their_archives_limit(tmp_path):
    member = gzip.compress(pickle.dumps({"a": np.ones(2), "padding": bytes(MIB)}))
    file = written(tmp_path / "a.tar", tar_bytes({"a.pkl": member, "b.pkl": member}))
    assert list(loaded(file, max_bytes=3 * MIB)) == ["a.a", "b.a"]
    assert "b.pkl: it inflates to more than" in refusal(file, "--max-bytes", str(3 * MIB // 2))


def test_compressed_text_is_not_called_damaged(tmp_path):
    file = written(tmp_path / "notes.gz", gzip.compress(b"Some words.\n" * 9))
    assert "holds no weights in a format that is read" in refusal(file)


def test_paddles_optimizer_is_reported_and_not_copied(tmp_path):
    state = pickle.dumps({"a": np.ones(2)})
    file = written(tmp_path / "a.tar", tar_bytes({"best.pdparams": state, "best.pdopt": state}))
    assert list(tensorkeep.convert(file, tmp_path / "out").skipped) == ["best.pdopt"]
    assert names_in(tmp_path / "out") == ["model.safetensors"]


def test_a_folder_that_is_left_out_is_reported_once(tmp_path):
    file = written(tmp_path / "a.tar", tar_bytes({"m.pt": saved(WEIGHTS), "code/run.py": b"1"}))
    assert list(tensorkeep.convert(file, tmp_path / "out").skipped) == ["code/run.py"]


def test_inspect_tells_models_from_shards(llama, tmp_path):
    two = written(tmp_path / "a.tar", tar_bytes({"a.pt": saved(WEIGHTS), "b.pt": saved(WEIGHTS)}))
    assert "torch, in 2 files" in run_cli("inspect", two).stdout
    sharded = written(tmp_path / "b.tar", tar_bytes(contents_of(llama)))
    assert " shards\n" in run_cli("inspect", sharded).stdout


def test_nemos_weights_may_lie_in_a_subfolder(tmp_path):
    dcp.save(dict(WEIGHTS), checkpoint_id=tmp_path / "saved", no_dist=True)
    config = {"./model_config.yaml": b"a: 1\n"}
    for index, weights in enumerate(
        [
            contents_of(tmp_path / "saved", "./model_weights/"),
            {"./mp_rank_00/model_weights.ckpt": saved(WEIGHTS)},
        ]
    ):
        file = written(tmp_path / "a.nemo", tar_bytes(config | weights))
        report = tensorkeep.convert(file, out := tmp_path / f"out{index}")
        assert (report.copied, report.skipped) == (["model_config.yaml"], {})
        assert_same(loaded(out), WEIGHTS)


def test_ranks_that_are_not_joined_get_a_warning(tmp_path):
    ranks = {f"mp_rank_0{n}/model_weights.ckpt": saved(WEIGHTS) for n in range(2)}
    done = run_cli("inspect", written(tmp_path / "a.nemo", tar_bytes(ranks)), "--json")
    assert "mp_rank_01/model_weights.bias" in done.stdout
    assert "not joined" in done.stderr


def test_root_picks_the_policy_of_stable_baselines(tmp_path):
    report = tensorkeep.convert(FIXTURES / "ppo.zip", tmp_path / "out", root="policy")
    with zipfile.ZipFile(FIXTURES / "ppo.zip") as archive:
        assert_same(loaded(tmp_path / "out"), dict(torch.load(archive.open("policy.pth"))))
        untrained = {name: archive.read(name) for name in archive.namelist()}
    assert "data" in report.copied
    assert "pytorch_variables.pth" in report.skipped
    untrained["policy.optimizer.pth"] = saved({"state": {}})
    assert "policy.action_net.bias" in loaded(written(tmp_path / "a.zip", zip_bytes(untrained)))


@pytest.mark.parametrize(
    ("members", "prefixes"),
    [
        (["a.pt", "b.safetensors"], ["a", "b"]),
        (["run/v1.5.pt", "run/old/v1.pt"], ["v1_5", "old/v1"]),
        (["m.pt", "m.safetensors"], ["m_pt", "m_safetensors"]),
        (["a.b.pt", "a_b.pt"], ["a_b_pt", "a_b_pt#2"]),
    ],
)
def test_several_models_get_their_members_names(members, prefixes, tmp_path):
    data = {name: saved(WEIGHTS) if name.endswith(".pt") else SAFETENSORS for name in members}
    wanted = below(prefixes[0], WEIGHTS) | below(prefixes[1], WEIGHTS)
    assert_same(loaded(written(tmp_path / "a.tar", tar_bytes(data))), wanted)


def test_each_of_several_folders_keeps_its_config(llama, tmp_path):
    other = {"small/config.json": b"{}", "small/model.safetensors": SAFETENSORS}
    file = written(tmp_path / "a.tar", tar_bytes(contents_of(llama, "big/") | other))
    tensorkeep.convert(file, tmp_path / "one", root="big")
    tensorkeep.convert(file, tmp_path / "both")
    tensorkeep.convert(llama, tmp_path / "plain")
    assert contents_of(tmp_path / "one") == contents_of(tmp_path / "plain")
    assert contents_of(tmp_path / "both/big") == contents_of(tmp_path / "plain")
    assert_same(loaded(tmp_path / "both/small"), WEIGHTS)


@pytest.mark.parametrize(
    ("folder", "root", "others"),
    [
        ("run/v1.0/", "v1_0", {"run/v1.1/net.pth": saved(WEIGHTS)}),
        ("x/big/", "x/big.", {"small/pytorch_model.bin": saved(WEIGHTS)}),
        ("big/", "big", {"loose.pt": saved(WEIGHTS)}),
        ("base/", "base", {"adapter_model.bin": saved(WEIGHTS), "adapter_config.json": b"{}"}),
    ],
    ids=["dots", "nested", "loose", "adapter"],
)
def test_a_root_gives_any_model_with_its_own_files(tmp_path, llama, folder, root, others):
    file = written(tmp_path / "a.tar", tar_bytes(contents_of(llama, folder) | others))
    tensorkeep.convert(file, tmp_path / "one", root=root, dtype="bfloat16")
    tensorkeep.convert(llama, tmp_path / "plain", dtype="bfloat16")
    assert contents_of(tmp_path / "one") == contents_of(tmp_path / "plain")

    tensorkeep.convert(file, tmp_path / "part.safetensors", root=root.rstrip(".") + ".model")
    tensorkeep.convert(llama, tmp_path / "plain.safetensors", root="model")
    assert_same(loaded(tmp_path / "part.safetensors"), loaded(tmp_path / "plain.safetensors"))

    warnings = dict(tensorkeep.convert(file, tmp_path / "all").left_alone)
    assert f"--root {root.rstrip('.')}" in warnings[root.rstrip(".")]


def test_a_scaler_of_scikit_learn_is_no_training_state(tmp_path):
    arrays = pickle.dumps({"mean": np.ones(2)})
    members = {"model.pkl": arrays, "scaler.pkl": arrays, "scaler.pt": saved(WEIGHTS)}
    assert set(loaded(written(tmp_path / "a.tar", tar_bytes(members)))) == {
        "model.mean",
        "scaler.mean",
    }


def test_what_is_no_model_gives_no_prefix_and_is_reported(tmp_path):
    others = {"labels.pkl": pickle.dumps(Fraction(1, 3)), "optimizer.pt": saved(WEIGHTS)}
    others |= {
        "logs/0.txt": b"loss",
        "faiss.index": b"IxF2" + bytes(60),
        "source.tar.gz": tar_bytes({}, mode="w:gz"),
    }
    file = written(tmp_path / "a.tar", tar_bytes({"net.pth": saved(WEIGHTS)} | others))
    report = tensorkeep.convert(file, tmp_path / "out")
    assert_same(loaded(tmp_path / "out"), WEIGHTS)
    assert {*report.skipped, *report.copied} >= set(others)
    assert report.unsafe_imports == ["fractions.Fraction"]
    assert "source.tar.gz" in dict(report.left_alone)


def test_dequantize_reaches_the_members(tmp_path):
    sparse = saved({"a": torch.eye(3).to_sparse()})
    file = written(tmp_path / "a.tar", tar_bytes({"a.pt": sparse}))
    assert_same(loaded(file, dequantize=True), {"a": torch.eye(3)})


def test_a_damaged_model_among_several_is_an_error(tmp_path):
    data = tar_bytes({"a.safetensors": SAFETENSORS, "b.safetensors": SAFETENSORS[:-1]})
    assert "a.tar/b.safetensors" in refusal(written(tmp_path / "a.tar", data))


def test_shards_need_their_index_and_each_other(llama, tmp_path):
    members = contents_of(llama)
    shard = next(name for name in members if "00001-of" in name)
    for gone, words in [(shard, "is missing"), ("model.safetensors.index.json", "no index")]:
        rest = {name: data for name, data in members.items() if name != gone}
        assert words in refusal(written(tmp_path / "a.tar", tar_bytes(rest)))


MODELS = sorted(
    f"{listing.parent.name}/{key}"
    for listing in FORMAT_FIXTURES.glob("*/expected.json")
    for key in json.loads(listing.read_text())
    if " " not in key and "/" not in key and not key.endswith(".json")
)


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("text/")])
def test_every_format_opens_in_an_archive(name, tmp_path):
    source = FORMAT_FIXTURES / name
    plain = tensorkeep.open(source)
    if source.is_dir():
        members = contents_of(source, f"export/{source.name}/")
    else:
        parts = json.loads(run_cli("inspect", source, "--json").stdout)["files"]
        files = {source, *map(Path, parts)}
        members = {str(each.relative_to(source.parent)): each.read_bytes() for each in files}
    packed = tensorkeep.open(written(tmp_path / "a.tar", tar_bytes(members)))
    assert packed.format == plain.format
    assert_same(packed.load(), plain.load())


def test_a_packed_pipeline_and_its_variant(tmp_path):
    index = {"unet": ["diffusers", "UNet2DModel"], "vae": ["diffusers", "AutoencoderKL"]}
    members = {"model_index.json": json.dumps(index).encode()}
    for name in index:
        members[f"{name}/config.json"] = b"{}"
        members[f"{name}/diffusion_pytorch_model.fp16.safetensors"] = SAFETENSORS
    file = written(tmp_path / "a.tar", tar_bytes(members))
    tensorkeep.convert(file, tmp_path / "out", variant="fp16")
    assert names_in(tmp_path / "out") == sorted(name.replace(".fp16", "") for name in members)
    assert "variant" in refusal(file, "--variant", "bf16")


def test_a_module_of_sentence_transformers_is_taken_from_the_archive(tmp_path):
    members = {"modules.json": b'[{"path": ""}, {"path": "2_Dense"}]'}
    for folder in ("", "2_Dense/"):
        members |= {f"{folder}config.json": b"{}", f"{folder}model.safetensors": SAFETENSORS}
    tensorkeep.convert(written(tmp_path / "a.zip", zip_bytes(members)), tmp_path / "out")
    assert names_in(tmp_path / "out") == sorted(members)


def test_a_folder_stands_for_its_archive_only_without_other_weights(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    shutil.copy(FIXTURES / "speech.nemo", folder)
    written(folder / "samples.zip", zip_bytes({"a.txt": b"a"}))
    (folder / "config.json").write_text("{}")
    report = tensorkeep.convert(folder, tmp_path / "out")
    assert "config.json" not in report.copied
    assert "(files beside the archive)" in report.skipped
    assert_same(loaded(tmp_path / "out"), loaded(FIXTURES / "speech.nemo"))
    written(folder / "own.safetensors", SAFETENSORS)
    assert_same(loaded(folder), WEIGHTS)


def test_a_module_loads_from_an_archive(tmp_path):
    module = torch.nn.Linear(4, 2)
    file = written(tmp_path / "a.tar.gz", tar_bytes({"a.pt": saved(WEIGHTS)}, mode="w:gz"))
    tensorkeep.torch.load_model(module, file)
    assert_same(dict(module.state_dict()), WEIGHTS)


@pytest.fixture(scope="module")
def noise():
    values = np.random.default_rng(0).integers(0, 256, (4, 3 * MIB), "u1")
    return {f"t{at}": torch.from_numpy(each.copy()) for at, each in enumerate(values)}


COUNTED = """
import sys, torch, tensorkeep, tensorkeep.torch
file, out = sys.argv[1:]
module = torch.nn.Module()
for at in range(4):
    module.register_buffer(f"t{at}", torch.empty(3 << 20, dtype=torch.uint8))
tensorkeep.convert, tensorkeep.open, tensorkeep.torch.load_model
for call in [
    lambda: tensorkeep.convert(file, out, dry_run=True),
    lambda: tensorkeep.open(file, "pt").load(),
    lambda: tensorkeep.torch.load_model(module, file),
]:
    before = int(open("/proc/self/io").read().split()[3])
    call()
    print(int(open("/proc/self/io").read().split()[3]) - before)
"""


@pytest.mark.parametrize("kind", ["tar", "zip", "tar.gz", "deflated zip"])
def test_plain_members_are_not_copied_and_others_are_inflated_once(kind, noise, tmp_path):
    members = {"a.pt": saved(noise)}
    data = {
        "tar": lambda: tar_bytes(members),
        "zip": lambda: zip_bytes(members),
        "tar.gz": lambda: gzip.compress(tar_bytes(members), 1),
        "deflated zip": lambda: zip_bytes(members, zipfile.ZIP_DEFLATED),
    }[kind]()
    file = written(tmp_path / "a", data)
    copies = run_python(COUNTED, file, tmp_path / "out").split()
    assert [round(int(each) / len(data)) for each in copies] == [kind not in ("tar", "zip")] * 3
    assert_same(loaded(file), noise)


def test_a_compressed_archive_is_downloaded_once(noise, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    data = gzip.compress(tar_bytes({"a.pt": saved(noise), "config.json": b"{}"}), 1)
    with Web() as web:
        web.files["model.tar.gz"] = data
        url = f"{web.url}/model.tar.gz?Signature=hidden"
        for command in (["convert", tmp_path / "out"], ["diff", tmp_path / "out"], ["inspect"]):
            web.log.clear()
            done = run_cli(command[0], url, *command[1:])
            assert done.returncode == 0, done.stderr
            assert "hidden" not in done.stdout + done.stderr
            assert sum(each.sent for each in web.log) < 1.2 * len(data)
            assert len(web.log) < 6
    assert names_in(tmp_path / "out") == ["config.json", "model.safetensors"]


@pytest.fixture(scope="module")
def zeros(tmp_path_factory):
    """Frames that follow each other, which are 512 MiB when they are inflated."""
    header = safetensors.numpy.save({"a": np.zeros((0, MIB), "u1")})[8:]
    header = header.replace(b"[0,1", b"[512,1").replace(b"[0,0]", b"[0,%d]" % (512 * MIB))
    data = gzip.compress(len(header).to_bytes(8, "little") + header)
    return written(
        tmp_path_factory.mktemp("zeros") / "a.gz", data + gzip.compress(bytes(MIB)) * 512
    )


def test_inflating_takes_little_memory(zeros):
    code = """
        import sys, tensorkeep
        tensorkeep.open
        before = peak_memory()
        assert tensorkeep.open(sys.argv[1])["a"].shape == (512, 1 << 20)
        print(peak_memory() - before)
    """
    assert int(run_python(code, zeros)) < 32 * MIB


def test_ctrl_c_stops_the_inflating(zeros):
    code = """
        import os, signal, sys, threading, time, tensorkeep
        written = lambda: int(open("/proc/self/io").read().split()[3])
        def interrupt():
            while written() < 8 << 20:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            tensorkeep.open(sys.argv[1])
        except KeyboardInterrupt:
            print(written())
    """
    assert int(run_python(code, zeros)) < 500 * MIB


def test_no_room_for_the_inflated_file_is_explained(zeros):
    code = """
        import resource, sys, tensorkeep
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            tensorkeep.open(sys.argv[1])
        except OSError as error:
            print(error)
    """
    assert "a temporary file in TMPDIR" in run_python(code, zeros)


ONCE = """
import sys, tensorkeep, tensorkeep.torch
from tensorkeep.torch import load_rank, load_state
file, out, call = sys.argv[1:]
before = int(open("/proc/self/io").read().split()[3])
eval(call)
print(int(open("/proc/self/io").read().split()[3]) - before)
"""


def copies_made(call, file, size):
    return round(int(run_python(ONCE, file, file.with_name("out.pt"), call)) / size)


def test_the_built_in_plan_comes_from_the_archive_that_is_open(llama, tmp_path):
    data = tar_bytes(contents_of(llama) | {"padding": bytes(8 * MIB)})
    file = written(tmp_path / "model.tar.gz", gzip.compress(data, 0))
    assert copies_made("load_rank(file, None, 1, 2)", file, len(data)) == 1
    for target in (file, tmp_path):
        assert tensorkeep.plan_for(target) == tensorkeep.plan_for(llama)
        share = tensorkeep.torch.load_rank(target, None, 1, 2)
        assert_same(share, tensorkeep.torch.load_rank(llama, None, 1, 2))


def test_a_merge_with_a_layout_inflates_each_input_once(llama, tmp_path):
    data = tar_bytes(contents_of(llama) | {"padding.bin": bytes(16 * MIB)})
    file = written(tmp_path / "model.tar.gz", gzip.compress(data, 0))
    tensorkeep.convert(llama, tmp_path / "m.gguf")
    inputs = f"[file, {str(tmp_path / 'm.gguf')!r}]"
    call = f"tensorkeep.merge({inputs}, out + '.d/', layout='transformers', dry_run=True)"
    assert copies_made(call, file, len(data)) == 1


STATE = {"step": 3, "layers": [WEIGHTS["weight"]]}


def as_saved_state(folder):
    tensorkeep.torch.save_state(STATE, folder / "state")
    return (folder / "state").read_bytes()


@pytest.mark.parametrize(
    "write",
    [
        lambda _: saved(STATE),
        lambda _: saved(STATE, _use_new_zipfile_serialization=False),
        lambda _: pickle.dumps(STATE, 0),
        lambda _: pickle.dumps(STATE, 4),
        as_saved_state,
    ],
    ids=["zip", "stream", "protocol 0", "protocol 4", "saved state"],
)
def test_compressed_state_keeps_its_structure(write, tmp_path):
    file = written(tmp_path / "m.pt.gz", gzip.compress(write(tmp_path)))
    tensorkeep.convert(file, tmp_path / "kept.safetensors", keep_structure=True)
    tensorkeep.convert(file, tmp_path / "back.pt", to_torch=True)
    states = [tensorkeep.torch.load_state(each) for each in (file, tmp_path / "kept.safetensors")]
    with file.open("rb") as opened:
        states += [tensorkeep.torch.load_state(opened), torch.load(tmp_path / "back.pt")]
        assert opened.read() == b""
    for state in states:
        assert state["step"] == 3
        assert torch.equal(state["layers"][0], WEIGHTS["weight"])


@pytest.mark.parametrize("kind", ["pickle", "flat", "tar"])
def test_to_torch_inflates_once(kind, noise, tmp_path):
    data = safetensors.torch.save(noise) if kind == "flat" else saved(noise)
    data = tar_bytes({"m.pt": data}) if kind == "tar" else data
    file = written(tmp_path / "m.gz", gzip.compress(data, 0))
    call = "tensorkeep.convert(file, out, to_torch=True, dry_run=True)"
    assert copies_made(call, file, len(data)) == 1


def test_a_second_pickle_behind_compression_is_not_lost_in_silence(tmp_path):
    file = written(tmp_path / "m.pkl.gz", gzip.compress(pickle.dumps({"a": np.ones(2)}) * 2))
    done = run_cli("convert", file, tmp_path / "out.safetensors", "--keep-structure")
    assert "after the first checkpoint are not converted" in done.stderr
    done = run_cli("convert", file, file, "--keep-structure", "--force")
    assert "replacing it would lose the rest" in done.stderr


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_archive_is_no_state(mode, tmp_path):
    file = written(tmp_path / "a.nemo", tar_bytes({"m.pt": saved(STATE)}, mode=mode))
    assert "the file's format is archive" in refusal(file, "--keep-structure")
