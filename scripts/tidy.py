"""Run clang-tidy on files of a GCC build. Usage: tidy.py CLANG_TIDY BUILD FILE..."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Clang cannot read GCC's precompiled headers, and its own must be used with the flags that made it.
_DROPPED = re.compile(
    r" -(include \S+|Winvalid-pch|Wno-restrict|Wno-stringop\S+|[fO]\S+|[UD]_FORT\S+)"
)
_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-DFMT_SHARED", "-D_GLIBCXX_ASSERTIONS"]
_FLAGS += ["-DSIMDJSON_THREADS_ENABLED=1"]
# Parsing these again for each file would take most of the time.
_HEADERS = "algorithm array filesystem functional map memory mutex span string vector fmt/format.h"
_HEADERS += " simdjson.h gtest/gtest.h"


def precompile(compiler: str, folder: Path) -> Path:
    (folder / "all.hpp").write_text("".join(f"#include <{each}>\n" for each in _HEADERS.split()))
    command = [compiler, *_FLAGS, "-w", "-fpch-instantiate-templates", "all.hpp", "-o", "all.pch"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "all.pch"


def sources_in(unit: str) -> set[str]:
    """The build compiles a folder as one file, which includes the others."""
    return {unit, *re.findall(r'#include "(/.+\.cpp)"', Path(unit).read_text())}


def main(program: str, build: str, *files: str) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    wanted = {os.path.abspath(file) for file in files}
    units = {entry["file"]: sources_in(entry["file"]) & wanted for entry in entries}
    # A file that this build leaves out gets the flags of a neighbour.
    units |= {file: {file} for file in wanted.difference(*units.values())}
    with tempfile.TemporaryDirectory() as folder:
        header = precompile(program.replace("clang-tidy", "clang++"), Path(folder))
        for entry in entries:
            entry["command"] = f"{_DROPPED.sub('', entry['command'])} -O2 -include-pch {header}"
        Path(folder, "compile_commands.json").write_text(json.dumps(entries))

        def is_clean(unit: str) -> bool:
            places = (each / ".clang-tidy" for each in Path(min(units[unit])).parents)
            settings = next(each for each in places if each.exists())
            command = [program, "--quiet", f"--config-file={settings}", "-p", folder, unit]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            print(done.stdout, done.stderr if done.returncode else "", sep="", end="", flush=True)
            return done.returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return int(not all(list(pool.map(is_clean, filter(units.get, units)))))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
