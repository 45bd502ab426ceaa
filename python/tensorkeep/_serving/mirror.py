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
        (draft / _URL_FILE).write_text(url)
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
    return (folder / _URL_FILE).read_text()


def _copy_other_files(url: str, model: tensorkeep.Checkpoint, folder: Path) -> None:
    """Convert the smallest weight alone, which brings the other files from any store."""
    shown = _native.without_secrets(url)
    parts = {part for weight in model.quantized.values() for part in weight.parts}
    plain = [name for name in model if name not in parts]
    if not plain:
        raise ValueError(f"{shown} is not a whole model: it has no unquantized tensor")
    smallest = min(plain, key=lambda name: model[name].nbytes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the config no longer fits one weight
        report = tensorkeep.convert(url, f"{folder}/", include=smallest, durable=False)
    if edited := [note.name for note in report.changed if note.name in report.copied]:
        raise ValueError(
            f"Cannot copy {edited[0]} from {shown} unchanged. Download the model, and serve the "
            "folder"
        )
    if not {"config.json", "params.json"} & {*report.copied}:
        raise ValueError(f"{shown} has no config.json. Give the URL of the model's folder")
    for file in folder.iterdir():
        if file.is_file() and file.name not in report.copied:
            file.unlink()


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
