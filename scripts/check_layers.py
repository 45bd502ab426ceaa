"""Check that each folder of src/ includes only from lower layers, never from a sibling."""

import re
import sys
from pathlib import Path

LAYERS = {
    "base": 0,
    "io": 1,
    "kernels": 1,
    "json": 1,
    "digests": 1,
    "tensor": 2,
    "remote": 2,
    "blocks": 3,
    "safetensors": 3,
    "transform": 4,
    "measure": 4,
    "containers": 4,
    "device": 4,
    "hdf5": 5,
    "formats": 6,
    "partition": 6,
    "quant": 6,
    "recipes": 6,
    "app": 7,
    "capi": 8,
    "cli": 8,
}
# The folder that implements each public header.
PUBLIC_HEADERS = {
    "base": ["bytes", "dtype", "error", "limits", "open_options", "shape", "threads", "version"],
    "io": ["output", "source"],
    "tensor": ["checkpoint", "tensor", "transfer"],
    "safetensors": ["checksums", "header", "safetensors", "shards", "stream_writer"],
    "app": ["convert", "open", "ranks", "scan"],
    "device": ["device"],
    "remote": ["remote"],
    "partition": ["partition"],
    "measure": ["measure"],
    "transform": ["transform"],
    "capi": ["tensorkeep.h"],
    "cli": ["tensorkeep"],
}
_OWNERS = {name: folder for folder, names in PUBLIC_HEADERS.items() for name in names}
_INCLUDE = re.compile(r'^\s*#\s*include\s+(?:"([^"]+)"|<([^>]+)>)', re.MULTILINE)


def folder_of(include_path: str) -> str | None:
    first = include_path.partition("/")[0]
    name = Path(include_path).name.removesuffix(".hpp")
    folder = _OWNERS.get(name) if first == "tensorkeep" else first
    return folder if folder in LAYERS else None


def faults_in(file: Path, include_path: str) -> list[str]:
    own = folder_of(include_path)
    if own is None:
        return [f"{file}: it has no layer; add it to {Path(__file__).name}"]
    is_public = include_path.startswith("tensorkeep/")
    faults = []
    for quoted, bracketed in _INCLUDE.findall(file.read_text()):
        is_library = "/" in bracketed or (bracketed.endswith(".h") and file.suffix != ".h")
        if is_public and (is_library or (quoted and not quoted.startswith("tensorkeep/"))):
            faults.append(f"{file}: a public header cannot include {quoted or bracketed}")
        elif quoted:
            other = folder_of(quoted)
            if other is None or (other != own and LAYERS[other] >= LAYERS[own]):
                faults.append(f"{file}: {own} cannot include {quoted}")
    return faults


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    faults = [
        fault
        for top in (root / "src", root / "include")
        for file in sorted(top.rglob("*"))
        if file.suffix in (".cpp", ".hpp", ".h")
        for fault in faults_in(file, file.relative_to(top).as_posix())
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
