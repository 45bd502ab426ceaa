"""The plugin, in this process. test_trainers.py kills and resumes runs that use it."""

import errno
import importlib
import io
import os
import pickle
import subprocess
import sys
import threading
import uuid

import fsspec
import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from remote_support import Web
from support import assert_same, header_of, run_python
from tensorkeep import SafetensorError
from tensorkeep._state.background import Turn
from tensorkeep.lightning import CheckpointIO
from tensorkeep.torch import load_state
from trainer_support import ENVIRONMENT, SCRIPTS, assert_no_pickle

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(LeafSpec|many workers|exists and is not empty|no `val_dataloader`|logging interval)"
)
BACKGROUND = pytest.mark.parametrize("background", [False, True], ids=["blocking", "background"])
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
BATCHES = torch.utils.data.DataLoader(torch.ones(4, 3), 2)


def model_class(package=lightning.pytorch):
    class Model(package.LightningModule):
        def __init__(self, scores=(5.0, 4.0, 3.0, 2.0)):
            super().__init__()
            self.save_hyperparameters()
            torch.manual_seed(0)
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch, _index):
            self.log("score", self.hparams.scores[self.current_epoch])
            return self.layer(batch).square().sum()

        def validation_step(self, _batch, _index):
            pass

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    return Model


Model = model_class()


def fit(plugin, *callbacks, model=None, epochs=3, resume=None, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=list(callbacks),
        plugins=plugin,
        **QUIET | options,
    )
    trainer.fit(model or Model(), BATCHES, ckpt_path=resume)
    return trainer


def epochs_in(folder, load=load_state):
    return {each.name: load(each)["epoch"] for each in folder.iterdir()}


class Disk:
    """Holds each background save until the plugin waits for it, as the slowest disk would."""

    def __init__(self, monkeypatch):
        from tensorkeep.lightning._landing import Landing

        self.waiting, self.most_waiting, self.saves, self.failing = set(), 0, 0, None
        take, wait_for_turn, wait_for_landing = Turn.take, Turn.wait, Landing.wait
        released = threading.Event()
        main = threading.current_thread()

        def taken(turn):
            released.clear()
            take(turn)

        def held(turn):
            if threading.current_thread() is not main:
                self.saves += 1
                self.waiting.add(turn)
                self.most_waiting = max(self.most_waiting, len(self.waiting))
                assert released.wait(60)
                self.waiting.remove(turn)
            if self.failing and turn.file.endswith(self.failing):
                raise OSError(errno.ENOSPC, "No space left on device")
            wait_for_turn(turn)

        def release(landing):
            released.set()
            return wait_for_landing(landing)

        monkeypatch.setattr(Turn, "take", taken)
        monkeypatch.setattr(Turn, "wait", held)
        monkeypatch.setattr(Landing, "wait", release)


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


class AtEachEpoch(lightning.Callback):
    def __init__(self, look):
        self.look, self.seen = look, []

    def on_train_epoch_start(self, trainer, _model):
        self.seen.append(self.look(trainer))


SAVERS = {
    "newest": [{}],
    "best two": [{"monitor": "score", "save_top_k": 2, "save_last": True}],
    "linked": [{"monitor": "score", "save_last": "link"}],
    "one name": [{"filename": "same", "save_top_k": -1}],
    "names used again": [{"filename": "same", "monitor": "score", "save_top_k": 2}],
    "each step": [{"filename": "{epoch}", "every_n_train_steps": 1, "save_last": "link"}],
    "two in one folder": [{}, {"monitor": "score", "save_top_k": -1}],
}


@pytest.mark.parametrize("savers", SAVERS.values(), ids=SAVERS)
def test_background_saves_leave_the_files_that_lightnings_plugin_does(savers, disk, tmp_path):
    for name, plugin in (("theirs", None), ("ours", CheckpointIO(background=True))):
        callbacks = [ModelCheckpoint(tmp_path / name, **each) for each in savers]
        trainer = fit(plugin, *callbacks, model=Model((3.0, 2.0, 4.0, 1.0)), epochs=4)
    assert epochs_in(tmp_path / "ours") == epochs_in(tmp_path / "theirs", torch.load)
    for file in (tmp_path / "ours").iterdir():
        theirs = tmp_path / "theirs" / file.name
        assert file.is_symlink() == theirs.is_symlink()
        assert_same(load_state(file)["state_dict"], torch.load(theirs)["state_dict"])
    assert disk.saves >= 3
    assert disk.most_waiting == 1
    assert "_link_checkpoint" not in vars(trainer.checkpoint_callback)


def test_the_old_file_and_its_link_stay_until_the_new_one_has_landed(disk, tmp_path):
    def look(_trainer):
        return {each.name: each.resolve().name for each in tmp_path.iterdir()}

    saver = ModelCheckpoint(tmp_path, "{epoch}", save_last="link")
    fit(CheckpointIO(background=True), saver, watcher := AtEachEpoch(look), epochs=4)
    assert [*watcher.seen, look(None)] == [
        {},
        {},  # training has gone on
        *(
            {f"epoch={n}.ckpt": f"epoch={n}.ckpt", "last.ckpt": f"epoch={n}.ckpt"}
            for n in (0, 1, 3)
        ),
    ]


@pytest.mark.parametrize("epochs", [2, 3], ids=["at teardown", "at the next save"])
def test_a_failed_save_is_raised_and_keeps_the_older_checkpoint(epochs, disk, tmp_path, caplog):
    disk.failing = "epoch=1.ckpt"
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_last="link")
    with pytest.raises(OSError, match="No space left"):
        fit(CheckpointIO(background=True), saver, epochs=epochs)
    assert epochs_in(tmp_path) == {"epoch=0.ckpt": 0, "last.ckpt": 0}
    assert "epoch=1.ckpt failed" in caplog.text


def test_a_failed_removal_is_raised(disk, tmp_path, monkeypatch):
    def refuse(*_arguments, **_options):
        raise PermissionError("not yours")

    plugin = CheckpointIO()
    plugin.save_checkpoint({}, tmp_path / "old")
    plugin.save_checkpoint({}, tmp_path / "new", {"background": True})
    monkeypatch.setattr(type(fsspec.filesystem("file")), "rm", refuse)
    plugin.remove_checkpoint(tmp_path / "old")
    with pytest.raises(PermissionError, match="not yours"):
        plugin.teardown()
    plugin.teardown()
    assert sorted(os.listdir(tmp_path)) == ["new", "old"]


@BACKGROUND
def test_a_save_replaces_the_link_and_not_the_best_checkpoint(background, tmp_path):
    """After a resume, Lightning saves to `last.ckpt` until there is a new best one to link to."""
    for epochs, resume in ((1, None), (2, "last")):
        saver = ModelCheckpoint(
            tmp_path, "{epoch}", "score", save_last="link", enable_version_counter=False
        )
        model = Model((1.0, 2.0))
        fit(CheckpointIO(background=background), saver, model=model, epochs=epochs, resume=resume)
    assert epochs_in(tmp_path) == {"epoch=0.ckpt": 0, "last.ckpt": 2}


@BACKGROUND
@pytest.mark.filterwarnings("ignore:.*multiple `ModelCheckpoint`")
@pytest.mark.parametrize(("name", "epoch"), [("best", 1), ("last", 2)])
def test_best_and_last_are_found_after_fit(name, epoch, background, disk, tmp_path):
    best = ModelCheckpoint(tmp_path, "best", monitor="score")
    last = ModelCheckpoint(tmp_path, "{epoch}", save_last="link")
    model = Model((3.0, 1.0, 2.0))
    trainer = fit(CheckpointIO(background=background), best, last, model=model)
    model.layer.weight.data.zero_()
    trainer.validate(model, BATCHES, ckpt_path=name, verbose=False)
    saved = load_state(trainer.ckpt_path)
    assert saved["epoch"] == epoch
    assert_same(model.state_dict(), saved["state_dict"])


def test_a_programs_own_save_is_there_when_the_call_returns(disk, tmp_path):
    trainer = fit(CheckpointIO(background=True), enable_checkpointing=False)
    trainer.save_checkpoint(tmp_path / "new/folder/mine.ckpt")
    assert os.listdir(tmp_path / "new/folder") == ["mine.ckpt"]
    assert disk.saves == 0


def test_a_save_from_inside_a_background_one_blocks(disk, tmp_path):
    """As SLURM's signal handler may, just before it has the job killed."""

    class Once(lightning.Callback):
        def on_save_checkpoint(self, trainer, _model, _checkpoint):
            self.on_save_checkpoint = lambda *_: None
            trainer.save_checkpoint(tmp_path / "inner.ckpt")
            assert (tmp_path / "inner.ckpt").exists()

    fit(CheckpointIO(background=True), Once(), ModelCheckpoint(tmp_path, "outer"), epochs=1)
    assert (sorted(os.listdir(tmp_path)), disk.saves) == (["inner.ckpt", "outer.ckpt"], 1)


class Uploader(lightning.pytorch.loggers.logger.DummyLogger):
    def after_save_checkpoint(self, checkpoint_callback):
        assert os.path.exists(checkpoint_callback.best_model_path)


class Copier(ModelCheckpoint):
    def _save_checkpoint(self, trainer, filepath):
        super()._save_checkpoint(trainer, filepath)
        assert os.path.exists(filepath)


def test_saves_block_for_a_logger_or_a_subclass_that_may_read_them(disk, tmp_path):
    with pytest.warns(UserWarning, match="not saved in the background: Uploader may read"):
        fit(CheckpointIO(background=True), ModelCheckpoint(tmp_path), logger=Uploader())
    with pytest.warns(UserWarning, match="not saved in the background: Copier is a subclass"):
        fit(CheckpointIO(background=True), Copier(tmp_path))
    assert disk.saves == 0
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    fit(CheckpointIO(background=True), logger=logger, log_every_n_steps=1)
    assert disk.saves == 3


@BACKGROUND
def test_fabric_takes_the_plugin(background, disk, tmp_path):
    fabric = lightning.Fabric(accelerator="cpu", plugins=CheckpointIO(background=background))
    layer = torch.nn.Linear(2, 2)
    expected = {name: each.clone() for name, each in layer.state_dict().items()}
    fabric.save(tmp_path / "state.ckpt", {"model": layer, "step": 3})
    assert (tmp_path / "state.ckpt").exists() != background
    layer.weight.data.zero_()
    assert fabric.load(tmp_path / "state.ckpt", {"model": layer}) == {"step": 3}
    assert_same(layer.state_dict(), expected)
    assert assert_no_pickle(tmp_path) == 1


def test_the_separate_package_takes_the_plugin_too(disk, tmp_path):
    package = importlib.import_module("pytorch_lightning")
    saver = package.callbacks.ModelCheckpoint(tmp_path, "{epoch}")
    plugins = [CheckpointIO(background=True)]
    trainer = package.Trainer(max_epochs=2, callbacks=[saver], plugins=plugins, **QUIET)
    trainer.fit(model := model_class(package)(), BATCHES)
    assert (epochs_in(tmp_path), disk.saves) == ({"epoch=1.ckpt": 1}, 2)
    loaded = type(model).load_from_checkpoint(saver.best_model_path)
    assert_same(loaded.state_dict(), model.state_dict())


def test_the_plugin_imports_no_lightning_and_may_come_first():
    code = """
        import sys, tensorkeep.lightning
        plugin = tensorkeep.lightning.CheckpointIO()
        print([name for name in sys.modules if "lightning" in name.partition(".")[0]])
        from lightning_fabric import Fabric
        print(Fabric(accelerator="cpu", plugins=plugin).strategy.checkpoint_io is plugin)
    """
    assert run_python(code).split() == ["[]", "True"]


@BACKGROUND
def test_a_url_of_fsspec_is_saved_to_resumed_from_and_tidied(background):
    folder, system = f"memory://{uuid.uuid4()}", fsspec.filesystem("memory")
    first = fit(CheckpointIO(background=background), ModelCheckpoint(folder, "{epoch}"), epochs=2)
    (file,) = system.ls(folder, detail=False)
    assert "tensorkeep.state" in header_of(system.cat_file(file))["__metadata__"]
    url = first.checkpoint_callback.best_model_path
    assert_same(Model.load_from_checkpoint(url).state_dict(), first.model.state_dict())
    resumed = fit(CheckpointIO(background=background), ModelCheckpoint(folder), resume=url)
    whole = fit(None, enable_checkpointing=False)
    assert_same(resumed.model.state_dict(), whole.model.state_dict())
    system.rm(folder, recursive=True)


def test_load_from_checkpoint_takes_urls_file_objects_and_pickles(tmp_path):
    trainer = fit(CheckpointIO(), ModelCheckpoint(tmp_path, "new"))
    fit(None, ModelCheckpoint(tmp_path, "old"))
    expected = trainer.model.state_dict()
    for file in (tmp_path / "new.ckpt", tmp_path / "old.ckpt"):
        for source in (file, f"file://{file}", io.BytesIO(file.read_bytes())):
            assert_same(Model.load_from_checkpoint(source).state_dict(), expected)
    with Web() as web:
        web.files["new.ckpt"] = (tmp_path / "new.ckpt").read_bytes()
        url = f"{web.url}/new.ckpt"
        assert_same(Model.load_from_checkpoint(url).state_dict(), expected)
        assert_same(CheckpointIO().load_checkpoint(url)["state_dict"], expected)
    for load in (Model.load_from_checkpoint, CheckpointIO().load_checkpoint):
        with pytest.raises(FileNotFoundError, match=r"missing\.ckpt"):
            load(tmp_path / "missing.ckpt")


def test_the_loader_of_the_fsdp_strategies_reads_saved_states_and_pickles(tmp_path):
    """The strategies themselves need a GPU."""
    state = {"state_dict": {"w": torch.rand(3)}, "epoch": 2}
    CheckpointIO().save_checkpoint(state, tmp_path / "new.ckpt")
    torch.save(state, tmp_path / "old.ckpt")
    for fsdp in (lightning.pytorch.strategies.fsdp, lightning.fabric.strategies.fsdp):
        for file in tmp_path.iterdir():
            loaded = fsdp._materialize_tensors(fsdp._lazy_load(file))
            torch.testing.assert_close(loaded, state, rtol=0, atol=0)


def test_a_strategy_that_would_resume_through_torch_gets_a_warning(tmp_path):
    strategy = lightning.pytorch.strategies.ModelParallelStrategy(save_distributed_checkpoint=False)
    strategy.checkpoint_io = CheckpointIO()
    with pytest.warns(UserWarning, match="To resume from this checkpoint, run under"):
        strategy.save_checkpoint({"epoch": 1}, tmp_path / "a.ckpt")
    assert epochs_in(tmp_path) == {"a.ckpt": 1}


def test_storage_options_are_the_plugins_own_settings(tmp_path):
    path, state = tmp_path / "a.ckpt", {"w": torch.ones(4)}
    with pytest.raises(TypeError, match="background, durable, checksum"):
        CheckpointIO().save_checkpoint(state, path, {"anon": True})
    assert not path.exists()
    CheckpointIO().save_checkpoint(state, path, {"checksum": True, "durable": False})
    path.write_bytes(path.read_bytes()[:-1] + b"\x40")
    with pytest.raises(SafetensorError, match="checksum"):
        CheckpointIO(verify=True).load_checkpoint(path)


@BACKGROUND
def test_what_cannot_be_stored_is_refused_at_the_call(background, tmp_path):
    plugin, path = CheckpointIO(), tmp_path / "a.ckpt"
    plugin.save_checkpoint({"step": 1}, path)
    with pytest.raises(SafetensorError, match=r"\['hyper_parameters'\]\['f'\]"):
        plugin.save_checkpoint(
            {"hyper_parameters": {"f": lambda: 0}}, path, {"background": background}
        )
    assert plugin.load_checkpoint(path) == {"step": 1}


def test_a_pickled_plugin_has_finished_its_save(disk, tmp_path):
    plugin = CheckpointIO(checksum=True)
    plugin.save_checkpoint({"step": 1}, tmp_path / "a.ckpt", {"background": True})
    copy = pickle.loads(pickle.dumps(plugin))
    assert (copy.checksum, os.listdir(tmp_path)) == (True, ["a.ckpt"])


@pytest.mark.slow
def test_spawned_ranks_all_find_the_last_background_save(tmp_path):
    done = subprocess.run(
        [sys.executable, SCRIPTS / "spawned_lightning.py", tmp_path, "ddp_spawn"],
        env=os.environ | ENVIRONMENT | {"MASTER_ADDR": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert epochs_in(tmp_path) == {"epoch=2.ckpt": 2, "last.ckpt": 2}
