"""Print another scanner's exit status for each of many paths, in that scanner's environment.

Each path gets a forked process, so the scanner is imported once and carries nothing over.
"""

import json
import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points


def status_of(main: Callable[[], int | None], arguments: list[str]) -> int:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    sys.argv = arguments
    status: object = 255
    try:
        status = main()
    except SystemExit as ended:
        status = ended.code
    finally:
        os._exit(status if isinstance(status, int) else 255 * (status is not None))


if __name__ == "__main__":
    command, paths = json.load(sys.stdin)
    (script,) = entry_points(group="console_scripts", name=command[0])
    scanner = script.load()
    print(json.dumps([status_of(scanner, [*command, path]) for path in paths]))
