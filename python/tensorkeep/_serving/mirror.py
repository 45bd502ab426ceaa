"""A local folder that stands for a model at a URL.

The servers read the config, the tokenizer and the tensors' names and dtypes from a folder before
they call a loader. A mirror has those, and no values: its one weights file ends after its header,
so any other reader fails on it instead of loading wrong values.
"""

import hashlib
import json
import os
import re
import tempfile
import warnings
from pathlib import Path

import tensorkeep
from tensorkeep import _native

_URL_FILE = "tensorkeep.url"
_LARGEST_OTHER_FILE = 256 << 20


def _root() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "tensorkeep", "serving").absolute()


def mirror(url: str, revision: str | None = None) -> str:
    """Return the mirror's path. Its name follows from its content, so it is never out of date."""
    if revision:
        raise ValueError(
            "--revision does not apply to a URL. For the Hub, write hf://owner/name@revision"
        )
    # The servers tell some models by their folder's name.
    name = name_of(url)
    url = _native.resolved(url)  # every rank then reads one commit of a Hub repository
    root = _root()
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch, tensorkeep.open(url) as model:
        draft = Path(scratch, "model")
        draft.mkdir(mode=0o700)  # the URL may hold a password
        _copy_other_files(url, model, draft)
        _write_header(model, draft)
        (draft / _URL_FILE).write_text(url, encoding="utf-8")
        folder = root / f"{name}-{_digest(draft)}"
        try:
            draft.rename(folder)
        except OSError:
            if not (folder / _URL_FILE).is_file():
                raise
    return str(folder)


def name_of(url: str) -> str:
    """Return the last part of the URL's path, as a name for a file."""
    return re.sub(r"[^\w.-]", "-", Path(_native.without_secrets(url)).name, flags=re.ASCII)[:100]


def url_behind(file: str) -> str | None:
    """Return the URL of the model that `file` stands for, if the file is in a mirror."""
    folder = Path(file).parent
    # A folder from elsewhere must not be able to send us to a URL.
    if folder.resolve().parent != _root().resolve():
        return None
    return (folder / _URL_FILE).read_text(encoding="utf-8")


def _copy_other_files(url: str, model: tensorkeep.Checkpoint, folder: Path) -> None:
    shown, catalog = _native.without_secrets(url), model._catalog
    names = catalog.other_files()
    if not {b"config.json", b"params.json"} & {*names}:
        raise ValueError(f"{shown} has no config.json. Give the URL of the model's folder")
    for name in names:
        # This refuses a name that leads out of the folder.
        content = catalog.read_other_file(name, _LARGEST_OTHER_FILE)
        file = Path(_native.join(folder, os.fsdecode(name)))
        if content is None:
            message = f"{shown}: {file.name!r} is over 256 MiB, so the server does not get it"
            warnings.warn(message, stacklevel=2)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as copy:  # two names can be one file where case is ignored
                copy.write(content)


def _write_header(model: tensorkeep.Checkpoint, folder: Path) -> None:
    entries, offset = {}, 0
    for name, tensor in model.items():
        span = [offset, offset := offset + tensor.nbytes]
        entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
    header = json.dumps(entries).encode()
    # The servers recognise Mistral's format by this name.
    is_mistral = all(Path(file).name.startswith("consolidated") for file in model.files)
    file = folder / ("consolidated.safetensors" if is_mistral else "model.safetensors")
    file.write_bytes(len(header).to_bytes(8, "little") + header)


def _digest(folder: Path) -> str:
    digests = {
        str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in folder.rglob("*")
        if file.is_file()
    }
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:32]
