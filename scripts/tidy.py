"""Run clang-tidy on files of a GCC build. Usage: tidy.py CLANG_TIDY BUILD FILE..."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Clang cannot read GCC's precompiled headers, and its own must be used with the flags that made it.
_DROPPED = re.compile(
    r" -(Winvalid-pch|Wno-restrict|Wno-subobject-linkage|Wno-stringop\S+|[fO]\S+|[UD]_FORT\S+)"
)
_FOREIGN = re.compile(r"_(windows|bsd)(_test)?[.]cpp$")
_PRECOMPILED = re.compile(r" -include (\S+)")


def precompile(compiler: str, command: str, header: str, output: str) -> None:
    flags = shlex.split(_PRECOMPILED.split(command)[0])[1:]
    flags += ["-O2", "-w", "-fpch-instantiate-templates", "-x", "c++-header"]
    subprocess.run([compiler, *flags, header, "-o", output], check=True)


def sources_in(unit: str) -> set[str]:
    """The build compiles a folder as one file, which includes the others."""
    return {unit, *re.findall(r'#include "(/.+\.cpp)"', Path(unit).read_text())}


def main(program: str, build: str, *files: str) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    # These need the headers of another system.
    wanted = {os.path.abspath(file) for file in files if not _FOREIGN.search(file)}
    units = {entry["file"]: sources_in(entry["file"]) & wanted for entry in entries}
    # A file that this build leaves out gets the flags of a neighbour.
    units |= {file: {file} for file in wanted.difference(*units.values())}
    with tempfile.TemporaryDirectory() as folder:
        precompiled: dict[str, str] = {}
        for entry in entries:
            command = _DROPPED.sub("", entry["command"])
            if found := _PRECOMPILED.search(command):
                header = found[1]
                if header not in precompiled:
                    precompiled[header] = f"{folder}/{len(precompiled)}.pch"
                    compiler = program.replace("clang-tidy", "clang++")
                    precompile(compiler, command, header, precompiled[header])
                command = command.replace(found[0], f" -include-pch {precompiled[header]}")
            entry["command"] = f"{command} -O2"
        Path(folder, "compile_commands.json").write_text(json.dumps(entries))

        def is_clean(unit: str) -> bool:
            places = (each / ".clang-tidy" for each in Path(min(units[unit])).parents)
            settings = next(each for each in places if each.exists())
            command = [program, "--quiet", "--experimental-custom-checks"]
            command += [f"--config-file={settings}", "-p", folder, unit]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            print(done.stdout, done.stderr if done.returncode else "", sep="", end="", flush=True)
            return done.returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return int(not all(list(pool.map(is_clean, filter(units.get, units)))))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
