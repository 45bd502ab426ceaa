"""For every suite in tests/, before any of it is imported."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parent / "tests/python/no_cloud.py"))["keep_off_clouds"]()
