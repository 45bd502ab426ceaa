"""Run clang-tidy on the files that are named, with the flags of a GCC build."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Clang cannot read GCC's precompiled headers, and lacks some of its warnings.
_FOR_GCC = re.compile(r" -include \S*cmake_pch\S*| -Winvalid-pch| -Wno-restrict| -Wno-stringop\S*")


def main(program: str, build: str, *files: str) -> int:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    for entry in entries:
        entry["command"] = _FOR_GCC.sub("", entry["command"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(entries))

        def is_clean(file: str) -> bool:
            command = [program, "--quiet", "-p", folder, file]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            print(done.stdout, done.stderr if done.returncode else "", sep="", end="", flush=True)
            return done.returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return int(not all(list(pool.map(is_clean, files))))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
