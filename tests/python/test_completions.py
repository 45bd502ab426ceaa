"""Each command's help, and its completions in the real shells."""

import os
import re
import select
import shutil
import subprocess

import pytest

from support import run_cli

COMMANDS = re.findall(r"^  (\w+) ", run_cli("--help").stdout.split("Subcommands:")[1], re.MULTILINE)


def with_bash(script, line):
    words = line.split(" ")
    program = f'. {script}; COMP_WORDS=("$@"); COMP_CWORD={len(words) - 1}; _tensorkeep; '
    program += 'echo "${COMPREPLY[@]}"'
    return subprocess.check_output(["bash", "-c", program, "-", *words], text=True)


def with_fish(script, line):
    program = f"source {script}; complete --do-complete '{line}'"
    return subprocess.check_output(["fish", "--no-config", "-c", program], text=True)


def with_zsh(script, line):
    """It completes only on a terminal."""
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["zsh", "-f", "-i"], start_new_session=True, **streams) as shell:
        typed = f"autoload -U compinit; compinit -uD; . {script}\n{line}\t\x01echo \nprint end$?\n"
        os.write(ours, typed.encode())
        shown = b""
        while b"end0" not in shown and select.select([ours], [], [], 30)[0]:
            shown += os.read(ours, 4096)
        shell.kill()
    os.close(ours)
    os.close(theirs)
    return shown.decode()


@pytest.mark.parametrize("complete", [with_bash, with_zsh, with_fish])
@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("tensorkeep insp", "inspect"),
        ("tensorkeep convert a --max-sh", "--max-shard-size"),
        ("tensorkeep diff --format exec", "executorch"),
    ],
)
def test_a_shell_completes_commands_options_and_choices(complete, line, word, tmp_path):
    shell = complete.__name__.removeprefix("with_")
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "script").write_text(run_cli("completions", shell).stdout)
    assert word in complete(tmp_path / "script", line)


def test_every_command_has_an_example_in_its_help():
    assert {"convert", "hash", "completions"} <= set(COMMANDS)
    for command in COMMANDS:
        assert f"Example: tensorkeep {command} " in run_cli(command, "--help").stdout
