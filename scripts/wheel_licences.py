"""Put into an unpacked wheel the licences of the code that it bundles or has compiled in."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

# Debian's copyright files cite these instead of repeating them.
_COMMON_LICENCES = Path("/usr/share/common-licenses")
_CITATION = re.compile(rf"{_COMMON_LICENCES}/([\w.+-]*\w)")


def add_licences(wheel: Path, debian_packages: Iterable[str]) -> None:
    """`debian_packages` are those that were compiled against. Bundled libraries add their own."""
    if shutil.which("dpkg-query") is None:
        sys.exit("error: the licences come from Debian's packages. Build on Debian or Ubuntu")
    owners = (owner_of(library) for library in wheel.glob("*.libs/*"))
    texts = nanobind_licences()
    for package in {*debian_packages, *owners}:
        texts |= debian_licences(package)

    (info,) = wheel.glob("*.dist-info")
    fields = ""
    for name, text in sorted(texts.items()):
        path = info / "licenses" / "bundled" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
        fields += f"License-File: bundled/{name}\n"
    metadata = info / "METADATA"
    header, _, description = metadata.read_bytes().partition(b"\n\n")
    metadata.write_bytes(header + b"\n" + fields.encode() + b"\n" + description)


def query(*arguments: str) -> str:
    result = subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"error: no licence was found, as no Debian package provides {arguments[-1]}")
    return result.stdout


def owner_of(library: Path) -> str:
    """Return the package that a library came from, before auditwheel put a hash in its name."""
    original = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
    return query("--search", f"*/{original}").partition(":")[0]


def debian_licences(package: str) -> dict[str, bytes]:
    source = query("--show", "--showformat=${source:Package}\n", package).split()[0]
    path = Path("/usr/share/doc", package, "copyright")
    if not path.is_file():
        sys.exit(f"error: {path} is missing. Reinstall {package} with its documentation")
    text = path.read_bytes()
    cited = (_COMMON_LICENCES / name for name in _CITATION.findall(text.decode(errors="replace")))
    common = {f"common-licenses/{each.name}": each.read_bytes() for each in cited if each.is_file()}
    return {source: text, **common}


def nanobind_licences() -> dict[str, bytes]:
    """nanobind carries robin-map, whose licence is the comment that its header starts with."""
    files = {file.name: file for file in distribution("nanobind").files or []}
    comment = files["robin_map.h"].read_binary().partition(b"*/")[0]
    return {
        "nanobind": files["LICENSE"].read_binary(),
        "robin-map": re.sub(rb"(?m)^(/\*\*\n| \* ?)", b"", comment).rstrip() + b"\n",
    }
