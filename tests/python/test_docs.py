"""The manual's examples run, and its links lead somewhere. tests/packages runs the C and C++."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from doc_examples import PAGES, ROOT, blocks_of, make_files
from remote_support import KEY, S3, SECRET, Hub, Web, isolate
from support import CLI

# These install or build the project, as CI and tests/packages do.
SET_UP = re.compile(r"^(make|sudo|cmake|pip) ", re.MULTILINE)
# The examples of a page that say `model` mean the reader's own.
WITH_MODEL = """
import transformers
model = transformers.AutoModelForCausalLM.from_pretrained("llama/")
"""
WITH_TRANSFORMERS = ("drop-in", "ranks", "shards")
ONE_RANK = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    make_files(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture
def localised(files, monkeypatch, tmp_path):
    """Serves what the examples' URLs name on loopback, and gives a function to point them there."""
    isolate(monkeypatch, tmp_path)
    with Web() as web, S3() as s3, Hub() as hub:
        web.files["model.safetensors"] = (files / "model.safetensors").read_bytes()
        s3.add_folder("bucket/llama", files / "llama")
        hub.add_folder(hub.revisions["main"], files / "llama")
        variables = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET} | ONE_RANK
        variables |= {
            "AWS_ENDPOINT_URL": s3.url,
            "HF_ENDPOINT": hub.url,
            "GLOO_SOCKET_IFNAME": "lo",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PATH", str(CLI.parent), prepend=os.pathsep)
        yield (
            lambda code: (
                code.replace("https://example.org", web.url)
                .replace("hf://openai-community/gpt2", "hf://owner/name")
                .replace(
                    "-m torch.distributed.run ",
                    "-m torch.distributed.run --standalone --local-addr 127.0.0.1 ",
                )
            )
        )


def runnable(page, language):
    return [code for _, code in blocks_of(page, language) if not SET_UP.search(code)]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(each, marks=[pytest.mark.slow] * (each.stem in WITH_TRANSFORMERS))
        for each in PAGES
        if blocks_of(each, "python") or runnable(each, "sh")
    ],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, files, localised, tmp_path):
    def run(folder, *command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, command[-1] + done.stdout + done.stderr

    folder = shutil.copytree(files, tmp_path / "work")
    for code in runnable(page, "sh"):
        run(folder, "bash", "-ec", localised(code))
    if program := "".join(runnable(page, "python")):
        prelude = WITH_MODEL if page.stem in ("shards", "ranks") else ""
        run(folder, sys.executable, "-c", prelude + localised(program))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize(
    "page",
    sorted({*PAGES, *ROOT.glob("*.md"), ROOT / "fuzz/README.md"}),
    ids=lambda page: page.stem,
)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme]
