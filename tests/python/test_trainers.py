"""Unchanged training scripts are killed and resumed, and end as they do without tensorkeep."""

import os
import signal
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from support import assert_same
from trainer_support import (
    ENVIRONMENT,
    SCRIPTS,
    TORCHRUN,
    Launcher,
    assert_no_pickle,
    redirect,
    warnings_in,
    weights_in,
)

ALLOWED = ("common.Shape", "common.Activation", "omegaconf.*")
# The script and its options; where it dies; the checkpoint that it leaves; how many saved states
# that one and the earlier ones are.
CASES = {
    "transformers": (["with_transformers.py"], 8, "checkpoint-6", 8),
    "lightning": (["with_lightning.py"], 10, "epoch=1.ckpt", 3),
    "accelerate": (["with_accelerate.py"], 2, "epoch-2", 8),
    "accelerate-bin": (["with_accelerate.py", "--unsafe-serialization"], 2, "epoch-2", 10),
}


@pytest.fixture(scope="module")
def launchers(tmp_path_factory):
    with (
        Launcher(tmp_path_factory.mktemp("plain")) as plain,
        Launcher(tmp_path_factory.mktemp("redirected"), *redirect(*ALLOWED)) as redirected,
    ):
        yield SimpleNamespace(plain=plain, redirected=redirected)


@pytest.fixture(scope="module")
def uninterrupted(launchers, tmp_path_factory):
    """Gives the run of a case with plain torch."""
    runs = {}

    def run(case):
        if case not in runs:
            folder = tmp_path_factory.mktemp(case) / "run"
            output = launchers.plain.run(*CASES[case][0], folder)
            runs[case] = SimpleNamespace(folder=folder, output=output, weights=weights_in(folder))
        return runs[case]

    return run


def assert_went_on(folder, last):
    """A run that started again would end with the same weights, and write every checkpoint."""
    written = [each.name for each in folder.iterdir() if each.name[:5] == last[:5]]
    assert written
    assert last not in written


@pytest.mark.parametrize("case", CASES)
def test_a_killed_run_resumes_bit_for_bit_with_no_pickle(case, launchers, uninterrupted, tmp_path):
    command, step, last, states = CASES[case]
    killed, resumed = tmp_path / "killed", tmp_path / "resumed"
    run = launchers.redirected.run
    output = run(*command, killed, "--die-at", step, status=-signal.SIGKILL)
    assert assert_no_pickle(killed) == states
    output += run(*command, resumed, "--resume", killed / last)

    assert_same(weights_in(resumed), uninterrupted(case).weights)
    assert_went_on(resumed, last)
    assert assert_no_pickle(resumed)
    assert "UNPICKLED" not in output
    assert not [
        each
        for each in warnings_in(output) - warnings_in(uninterrupted(case).output)
        if "dirpath has changed" not in each
    ]


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumes_from_what_plain_torch_wrote(case, launchers, uninterrupted, tmp_path):
    command, _, last, _ = CASES[case]
    old = uninterrupted(case).folder / last
    assert any(zipfile.is_zipfile(each) for each in [old, *old.glob("*")])
    output = launchers.redirected.run(*command, tmp_path, "--resume", old)
    assert_same(weights_in(tmp_path), uninterrupted(case).weights)
    assert_went_on(tmp_path, last)
    assert assert_no_pickle(tmp_path)
    assert "UNPICKLED" not in output


@pytest.mark.parametrize("case", ["transformers", "lightning"])
def test_plain_torch_is_seen_to_unpickle(case, launchers, uninterrupted, tmp_path):
    command, _, last, _ = CASES[case]
    old = uninterrupted(case).folder / last
    assert "UNPICKLED" in launchers.plain.run(*command, tmp_path, "--resume", old)


@pytest.mark.parametrize("mode", ["blocking", "background"])
def test_a_killed_lightning_run_resumes_with_the_plugin(mode, launchers, uninterrupted, tmp_path):
    command = "with_lightning.py", tmp_path, "--plugin", mode
    # At step 8 the second checkpoint has only just been asked for.
    output = launchers.plain.run(*command, "--die-at", 8, status=-signal.SIGKILL)
    first = (tmp_path / "epoch=0.ckpt").stat().st_ino
    output += launchers.plain.run(*command, "--resume", "last")

    assert "Restored all states" in output
    assert (tmp_path / "epoch=0.ckpt").stat().st_ino == first
    assert_same(weights_in(tmp_path), uninterrupted("lightning").weights)
    assert_same(weights_in(tmp_path, "loaded.npz"), uninterrupted("lightning").weights)
    assert assert_no_pickle(tmp_path) >= 6
    assert "UNPICKLED" not in output


def test_the_plugin_resumes_from_what_plain_torch_wrote(launchers, uninterrupted, tmp_path):
    old = uninterrupted("lightning").folder / "epoch=1.ckpt"
    output = launchers.plain.run(
        "with_lightning.py", tmp_path, "--plugin=blocking", "--resume", old
    )
    assert_same(weights_in(tmp_path), uninterrupted("lightning").weights)
    assert_went_on(tmp_path, old.name)
    assert "UNPICKLED" not in output


def test_forked_ranks_all_find_the_last_background_save(launchers, tmp_path):
    launchers.plain.run("spawned_lightning.py", tmp_path, "ddp_fork", MASTER_ADDR="127.0.0.1")
    assert sorted(os.listdir(tmp_path)) == ["epoch=2.ckpt", "last.ckpt"]


def test_a_loaders_workers_and_load_from_checkpoint_work(launchers, uninterrupted, tmp_path):
    launchers.redirected.run("with_lightning.py", tmp_path, "--workers", 2)
    assert_same(weights_in(tmp_path, "loaded.npz"), uninterrupted("lightning").weights)


def test_lightnings_own_unpickler_is_redirected_too(launchers, uninterrupted, tmp_path):
    old = uninterrupted("lightning").folder / "epoch=1.ckpt"
    assert "UNPICKLED" not in launchers.redirected.run("fsdp_loader.py", old, tmp_path / "new.ckpt")
    assert assert_no_pickle(tmp_path) == 1


def test_torchs_own_users_of_save_and_load_still_work(launchers, tmp_path):
    output = launchers.redirected.run("other_users_of_torch_save.py", tmp_path)
    usual = launchers.plain.run("other_users_of_torch_save.py", tmp_path / "plain")
    # Distributed checkpoints and exported programs stay torch's, and the redirect says so.
    assert all("holds pickles" in each for each in warnings_in(output) - warnings_in(usual))
    # The one that plain torch wrote loads too, with no unpickling.
    for folder in (tmp_path, tmp_path / "plain"):
        assert "UNPICKLED" not in launchers.redirected.run("from_pretrained.py", folder / "bert")
    assert assert_no_pickle(tmp_path / "bert") == 1


def test_omegaconf_hyperparameters_come_back_once_they_are_allowed(launchers, tmp_path):
    launchers.plain.run("with_omegaconf.py", "save", tmp_path / "old.ckpt")
    launchers.redirected.run("with_omegaconf.py", "save", tmp_path / "new.ckpt")
    refusal = launchers.redirected.run(
        "with_omegaconf.py", "load", tmp_path / "new.ckpt", status=1, TENSORKEEP_ALLOW=""
    )
    assert "omegaconf.dictconfig.DictConfig" in refusal
    for name in ("old.ckpt", "new.ckpt"):
        output = launchers.redirected.run("with_omegaconf.py", "load", tmp_path / name)
        assert "UNPICKLED" not in output
        assert not warnings_in(output)


def test_two_ranks_under_torchrun_inherit_the_redirect(tmp_path):
    def run(options, *arguments):
        done = subprocess.run(
            [sys.executable, *options, *TORCHRUN, SCRIPTS / "with_accelerate.py", *arguments],
            env=os.environ | ENVIRONMENT,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stderr

    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    run(redirect(), whole)
    assert (whole / "epoch-2/random_states_1.pkl").exists()
    assert assert_no_pickle(whole) == 4 * 5
    run(redirect(), resumed, "--resume", whole / "epoch-2")
    assert_same(weights_in(resumed), weights_in(whole))
    assert_went_on(resumed, "epoch-2")
