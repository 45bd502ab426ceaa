"""Empty modules for packages that SGLang imports and that loading weights never calls."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

# Their builds need CUDA, or a torch that was built for it.
ABSENT = ("torchvision", "sgl_kernel")


class _Finder:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ABSENT:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(name=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def provide():
    import transformers.utils

    # Transformers remembers this answer, and so leaves torchvision alone.
    assert not transformers.utils.is_torchvision_available()
    sys.meta_path.append(_Finder())
