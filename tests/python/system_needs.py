"""Skips for tests that need what only some systems have. Each says what that is."""

import ctypes
import os
import re
import sys

import pytest

IS_LINUX, IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
HAS_UNNAMED_FILES = IS_LINUX and os.environ.get("TENSORKEEP_PLATFORM") != "portable"


def posix_only(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"needs POSIX's {what}")


def linux_only(what):
    return pytest.mark.skipif(not IS_LINUX, reason=f"needs Linux's {what}")


def linux_platform_only(what):
    """The portable platform lacks these on Linux too."""
    lacks_them = "fast-paths" in os.environ.get("TENSORKEEP_PORT_LACKS", "").split(",")
    return pytest.mark.skipif(
        not IS_LINUX or lacks_them, reason=f"needs the Linux platform's {what}"
    )


# What a child's code may use, and the mark that follows from it.
_CALLS = {
    r"/proc/|peak_memory\(": linux_only("/proc"),
    r"\bresource\.": posix_only("limits on resources"),
    r"os\.fork\(": posix_only("fork"),
    r"signal\.(setitimer|alarm|SIGCHLD)|os\.kill\(": posix_only("signals"),
}


def skip_unless_it_can_run(code):
    for pattern, mark in _CALLS.items():
        if mark.args[0] and re.search(pattern, code):
            pytest.skip(mark.kwargs["reason"])
