"""Check that each folder of src/ includes only from lower layers, never from a sibling, and that
only the files of one system, such as `core/platform/file_linux.cpp`, include its headers."""

import re
import sys
from pathlib import Path

# Lowest first. A file belongs to the longest of these that its path starts with.
LAYERS = [
    ["core/platform"],
    ["core/base"],
    ["core/io", "core/kernels", "core/json", "core/digests"],
    ["core/tensor"],
    ["core/safetensors"],
    ["stores/http"],
    ["stores/aws"],
    ["stores/s3", "stores/hub"],
    ["stores/locations"],
    ["devices"],
    ["transforms/blocks"],
    ["transforms/views", "transforms/measure"],
    ["formats/containers"],
    ["formats/hdf5"],
    ["formats"],
    ["models/config", "models/weights"],
    ["models/architectures", "models/tokenizers"],
    ["models/schemes"],
    ["models/derive"],
    ["models/adapters"],
    ["models/plans", "models/gguf"],
    ["models/steps"],
    ["app"],
    ["capi", "cli"],
]
# The folder that implements each public header.
PUBLIC_HEADERS = {
    "core/base": [
        *["bytes", "dtype", "error", "limits", "location", "open_options"],
        *["code_finding", "shape", "threads", "version"],
    ],
    "core/io": ["folder", "output", "source", "store"],
    "core/tensor": ["checkpoint", "report", "tensor", "transfer"],
    "core/safetensors": ["checksums", "header", "safetensors", "shards", "stream_writer"],
    "stores/locations": ["remote"],
    "devices": ["device"],
    "transforms/views": ["transform"],
    "transforms/measure": ["measure"],
    "models/derive": ["model"],
    "models/plans": ["partition"],
    "models/steps": ["edit", "steps"],
    "app": ["convert", "open", "ranks", "save_model", "scan"],
    "capi": ["tensorkeep.h"],
    "cli": ["tensorkeep"],
}
# What may follow `#include <`, apart from the C++ standard's headers.
LIBRARIES = (
    *[
        "CLI/",
        "curl/",
        "fmt/",
        "hwy/",
        "isa-l/",
        "nlohmann/",
        "openssl/",
        "CommonCrypto/",
        "sanitizer/",
    ],
    *["cxxabi.h", "hdf5.h", "libdeflate.h", "pugixml.hpp", "simdjson.h", "snappy"],
    *["lz4", "zlib.h", "zstd"],
)
# The files that may include a system's headers.
SYSTEM_ENDINGS = ("_linux", "_posix", "_portable", "_bsd", "_windows")
SYSTEM_FILES = ("core/platform/system_calls.hpp", "core/platform/threads.cpp")
_HEIGHTS = {folder: height for height, layer in enumerate(LAYERS) for folder in layer}
_OWNERS = {name: folder for folder, names in PUBLIC_HEADERS.items() for name in names}
_INCLUDE = re.compile(r'^\s*#\s*include\s+(?:"([^"]+)"|<([^>]+)>)', re.MULTILINE)


def folder_of(include_path: str) -> str | None:
    if include_path.startswith("tensorkeep/"):
        return _OWNERS.get(Path(include_path).name.removesuffix(".hpp"))
    around = (folder for folder in _HEIGHTS if include_path.startswith(f"{folder}/"))
    return max(around, key=len, default=None)


def faults_in(file: Path, include_path: str) -> list[str]:
    own = folder_of(include_path)
    if own is None:
        return [f"{file}: it has no layer; add it to {Path(__file__).name}"]
    is_public = include_path.startswith("tensorkeep/")
    is_of_one_system = file.stem.endswith(SYSTEM_ENDINGS) or include_path in SYSTEM_FILES
    faults = []
    for quoted, bracketed in _INCLUDE.findall(file.read_text()):
        is_library = "/" in bracketed or (bracketed.endswith(".h") and file.suffix != ".h")
        if is_public and (is_library or (quoted and not quoted.startswith("tensorkeep/"))):
            faults.append(f"{file}: a public header cannot include {quoted or bracketed}")
        elif not is_of_one_system and (
            Path(quoted).stem.endswith(SYSTEM_ENDINGS)
            or (is_library and not bracketed.startswith(LIBRARIES))
        ):
            faults.append(f"{file}: {quoted or bracketed} belongs to one system; use core/platform")
        elif quoted:
            other = folder_of(quoted)
            if other is None or (other != own and _HEIGHTS[other] >= _HEIGHTS[own]):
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
