"""Distributed checkpoints and saved states on object stores, which have no locks or renames."""

import json
import logging
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp

import tensorkeep
import tensorkeep.torch as tt
from fsspec_support import Objects, added
from remote_support import S3, Web, isolate, use_s3
from support import assert_same, run_python
from tensorkeep import SafetensorError
from tensorkeep.torch.dcp import LoadPlanner, SavePlanner, StorageReader, StorageWriter
from url_rank_programs import share_at

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

MANIFEST = "bucket/run/tensorkeep.pieces.json"
DENIED = "<Error><Code>ExpiredToken</Code></Error>"


@pytest.fixture
def s3(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    with S3() as server:
        use_s3(server, monkeypatch)
        yield server


@pytest.fixture(params=["s3", "fsspec"])
def store(request, s3):
    if request.param == "s3":
        return SimpleNamespace(url="s3://bucket/run", files=s3.files)
    fs = Objects()
    return SimpleNamespace(url=f"{added(fs)}/run", files=fs.files)


def save(url, step, writer=StorageWriter):
    state = {"w": torch.full([3], step), "step": step}
    dcp.save(state, storage_writer=writer(url), planner=SavePlanner(), no_dist=True)


def step_in(url):
    state = {"w": torch.zeros(3, dtype=torch.int64), "step": 0}
    dcp.load(state, storage_reader=StorageReader(url), planner=LoadPlanner(), no_dist=True)
    assert state["w"].tolist() == [state["step"]] * 3
    return state["step"]


def test_a_folders_query_reaches_the_files_of_the_ranks(s3, tmp_path):
    save(tmp_path / "run", 7)
    with Web() as web:
        web.add_folder("run", tmp_path / "run")
        web.fault = lambda each: each.query != {"token": "x"} and each.reply(403)
        assert step_in(f"{web.url}/run/?token=x") == 7


def start_ranks(program, url, tmp_path):
    script = Path(__file__).with_name("url_rank_programs.py")
    meeting_place = (tmp_path / f"meeting-{program}").as_uri()
    return [
        subprocess.Popen(
            [sys.executable, script, program, url, str(rank), meeting_place],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]


def finish(ranks):
    """Returns what those that failed have printed."""
    said = [rank.communicate(timeout=200)[1] for rank in ranks]
    return [text for rank, text in zip(ranks, said, strict=True) if rank.returncode]


def assert_holds(url, step):
    expected = torch.cat([share_at(step, rank) for rank in range(2)])
    assert_same(tensorkeep.open(url, "pt").load(), {"w": expected})


def test_two_ranks_save_to_s3_and_one_that_is_killed_leaves_the_checkpoint(s3, tmp_path):
    url = "s3://bucket/run"
    assert not finish(start_ranks("save_and_load", url, tmp_path))
    before = dict(s3.files)
    assert len(before) == 3
    assert_holds(url, 2)

    def kill_in_the_upload(request):
        is_due = "rank-00001" in request.name and request.query.get("partNumber") == "2"
        if is_due:
            ranks[1].kill()
            ranks[1].wait()
        return is_due

    s3.fault = kill_in_the_upload
    ranks = start_ranks("save", url, tmp_path)
    assert len(finish(ranks)) == 2
    assert ranks[1].returncode < 0
    assert before.items() <= s3.files.items()
    assert_holds(url, 2)
    assert not (tmp_path / "elsewhere").exists()


def test_two_ranks_save_through_fsspec(tmp_path):
    assert not finish(start_ranks("save_and_load", f"local://{tmp_path}/run", tmp_path))
    assert len(list((tmp_path / "run").iterdir())) == 3
    assert_holds(tmp_path / "run", 2)


def test_a_save_replaces_the_one_before_and_leaves_other_files(store):
    others = {"bucket/run/notes.txt": b"a", "bucket/run/rank-0.safetensors": b"b"}
    store.files.update(others)
    for step in 1, 2, 3:
        save(store.url + "/" * (step % 2), step)
        assert step_in(store.url) == step
        assert len(store.files) == 4
    assert others.items() <= store.files.items()


@pytest.mark.filterwarnings("ignore:The checkpoint is saved")
def test_keys_that_stop_working_at_any_request_leave_a_whole_checkpoint(s3):
    save(url := "s3://bucket/run", 1)
    first, outcomes = dict(s3.files), []
    for allowed in range(40):
        s3.files, s3.log = dict(first), []
        s3.fault = lambda request, most=allowed: len(s3.log) > most and request.reply(400, DENIED)
        try:
            save(url, 2)
            outcomes.append(2)
        except dcp.CheckpointException:
            outcomes.append(1)
        was_denied, s3.fault = len(s3.log) > allowed, lambda _: False
        assert step_in(url) == outcomes[-1]
        if not was_denied:
            break
    assert outcomes.count(1) > 5
    assert len(s3.files) == 2


def test_a_save_says_when_it_may_not_remove_the_older_files(s3):
    save(url := "s3://bucket/run", 1)
    s3.fault = lambda request: request.command == "DELETE" and request.reply(403, DENIED)
    with pytest.warns(UserWarning, match="1 of the files of earlier saves could not be removed"):
        save(url, 2)
    assert step_in(url) == 2


@pytest.mark.parametrize("pause_at", ["finish", "manifest", "removal"])
def test_a_whole_save_in_the_middle_of_another_takes_none_of_its_files(
    store, pause_at, monkeypatch
):
    def interposed(function):
        def run(*arguments, **options):
            if not others:
                others.append(threading.Thread(target=save, args=(store.url, 3)))
                others[0].start()
                others[0].join()
                assert step_in(store.url) == 3
            return function(*arguments, **options)

        return run

    save(store.url, 1)
    others = []
    owner, name = {
        "finish": (StorageWriter, "finish"),
        "manifest": (tensorkeep._native, "write_manifest"),
        "removal": (tensorkeep._native, "remove"),
    }[pause_at]
    monkeypatch.setattr(owner, name, interposed(getattr(owner, name)))
    save(store.url, 2)
    assert step_in(store.url) == (3 if pause_at == "removal" else 2)


def test_files_that_no_manifest_lists_are_removed_once_no_save_can_commit_them(store):
    def left_by_a_crash(hours):
        began = int(time.time()) - hours * 3600
        return f"bucket/run/rank-00000-{began:08x}00000000.safetensors"

    recent, old = left_by_a_crash(47), left_by_a_crash(49)
    store.files.update({recent: b"", old: b""})
    save(store.url, 1)
    assert recent in store.files
    assert old not in store.files


def test_an_upload_that_is_old_enough_to_be_removed_is_not_committed(store, monkeypatch):
    class Slow(StorageWriter):
        def finish(self, *arguments, **options):
            later = time.time() + 25 * 3600
            clock = SimpleNamespace(time=lambda: later)
            monkeypatch.setattr("tensorkeep.torch.dcp._url_folder.time", clock)
            super().finish(*arguments, **options)

    save(store.url, 1)
    with pytest.raises(dcp.CheckpointException, match="more than a day ago"):
        save(store.url, 2, Slow)
    assert step_in(store.url) == 1


def test_a_rank_file_that_went_to_another_server_is_noticed(store):
    class Losing(StorageWriter):
        def finish(self, *arguments, **options):
            del store.files[(store.files.keys() - before).pop()]
            super().finish(*arguments, **options)

    save(store.url, 1)
    before = set(store.files)
    with pytest.raises(dcp.CheckpointException, match="is not there"):
        save(store.url, 2, Losing)
    assert step_in(store.url) == 1


def test_a_damaged_manifest_is_replaced_and_names_no_file_to_remove(store):
    save(store.url, 1)
    store.files["bucket/run/notes.txt"] = b""
    listing = json.loads(store.files[MANIFEST])
    for damaged in b"{", json.dumps(listing | {"files": ["notes.txt"]}).encode():
        store.files[MANIFEST] = damaged
        save(store.url, 2)
        assert step_in(store.url) == 2
        assert "bucket/run/notes.txt" in store.files


def test_torchs_own_checkpoint_is_read_and_not_saved_over(store, tmp_path):
    dcp.save({"w": torch.ones(3)}, checkpoint_id=tmp_path / "theirs")
    for file in (tmp_path / "theirs").iterdir():
        store.files[f"bucket/run/{file.name}"] = file.read_bytes()
    with pytest.raises(dcp.CheckpointException, match="Choose another"):
        save(store.url, 1)
    dcp.load(state := {"w": torch.zeros(3)}, storage_reader=StorageReader(store.url))
    assert state["w"].tolist() == [1, 1, 1]


def test_the_reader_takes_a_web_server_with_a_password_and_a_single_file(tmp_path):
    save(tmp_path, 4)
    with Web() as web:
        web.add_folder("run", tmp_path)
        web.files["m.safetensors"] = tt.save({"w": torch.ones(3)})
        web.fault = lambda request: not request.headers["Authorization"] and request.reply(401)
        url = web.url.replace("://", "://me:hunter2@")
        assert step_in(f"{url}/run/") == 4
        dcp.load(
            state := {"w": torch.zeros(3)}, storage_reader=StorageReader(f"{url}/m.safetensors")
        )
        assert state["w"].tolist() == [1, 1, 1]
        assert StorageReader.validate_checkpoint_id(url)
        assert not StorageWriter.validate_checkpoint_id(url)
        with pytest.raises(SafetensorError, match="can be written to"):
            StorageWriter(url)


def test_background_saves_to_one_url_land_in_order_from_any_working_folder(s3, monkeypatch):
    def hold_the_first(request):
        if request.command == "PUT" and not held.is_set():
            held.set()
            assert release.wait(60)

    held, release, s3.fault = threading.Event(), threading.Event(), hold_the_first
    first = tt.save_state({"step": 1}, url := "s3://bucket/state", blocking=False)
    assert held.wait(60)
    monkeypatch.chdir("/")
    second = tt.save_state({"step": 2}, url, blocking=False)
    assert not second.wait(0.2)
    release.set()
    assert tt.load_state(url) == {"step": 2}
    assert first.done()


def test_a_failed_background_save_keeps_the_old_state_and_logs_no_password(caplog):
    def refuse(method, path, *_):
        if method == "upload":
            raise PermissionError(path)

    fs = Objects()
    url = added(fs).replace("://", "://me:hunter2@") + "/state"
    tt.save_state({"step": 1}, url)
    fs.hook = refuse
    with caplog.at_level(logging.ERROR), pytest.raises(SafetensorError, match="denied"):
        tt.save_state({"step": 2}, url, blocking=False).wait()
    with pytest.raises(SafetensorError, match="Cannot save") as caught:
        tt.save_state({"step": lambda: 3}, url)
    assert "bucket/state" in caplog.text
    assert "hunter2" not in caplog.text + str(caught.value)
    assert tt.load_state(url) == {"step": 1}


def test_the_redirected_torch_save_takes_a_url_but_writes_no_pickle_there(s3):
    code = """
        import os, pytest, torch, tensorkeep
        tensorkeep.install(torch=True)
        torch.save({"step": 1}, url := "s3://bucket/state.pt")
        with pytest.raises(tensorkeep.SafetensorError, match="cannot write a pickle to a URL"):
            torch.save({"step": lambda: 2}, url)
        assert torch.load(url) == {"step": 1}
        assert not os.listdir()
    """
    run_python(code, env={"TENSORKEEP_PICKLE_SAVE": "1"})
    assert list(s3.files) == ["bucket/state.pt"]


def test_trainers_that_take_a_url_for_a_local_folder_are_refused(s3):
    code = """
        import tensorkeep
        tensorkeep.install(torch=True)
        import accelerate, pytest, torch, transformers
        accelerator = accelerate.Accelerator(cpu=True)
        accelerator.prepare(torch.nn.Linear(2, 2))
        config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8)
        model = transformers.GPT2LMHeadModel(config)
        trainer = transformers.Trainer(model, transformers.TrainingArguments("s3://bucket/c"))
        for save in (
            lambda: accelerator.save_state("s3://bucket/a", safe_serialization=False),
            lambda: accelerator.save_state("s3://bucket/b"),
            trainer.save_model,
        ):
            with pytest.raises(tensorkeep.SafetensorError, match="URL for a path|lost a slash"):
                save()
    """
    run_python(code)
    assert not s3.files
