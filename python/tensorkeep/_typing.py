"""Names for annotations. Import it only under TYPE_CHECKING: `typing` is slow to load."""

import os
from collections.abc import Mapping
from typing import IO, Literal, TypeAlias

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Target: TypeAlias = Path | IO[bytes]
BytesLike: TypeAlias = bytes | bytearray | memoryview
Metadata: TypeAlias = Mapping[str, str] | None
Backend: TypeAlias = Literal["mmap", "pread"] | None
