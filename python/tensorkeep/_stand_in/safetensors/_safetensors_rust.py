"""The reference's native module has the same names as its package."""

import sys

sys.modules[__name__] = sys.modules["safetensors"]
