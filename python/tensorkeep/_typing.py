"""Names for annotations. What `import tensorkeep` loads does without it, as `typing` is slow."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Literal, TypeAlias

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Target: TypeAlias = Path | IO[bytes]
#: A file or a folder, or the shards of one model.
Source: TypeAlias = Target | Sequence[Target]
#: One adapter, or several, each by itself or with its scale.
Adapters: TypeAlias = Path | tuple[Path, float] | Iterable[Path | tuple[Path, float]] | None
BytesLike: TypeAlias = bytes | bytearray | memoryview
Metadata: TypeAlias = Mapping[str, str] | None
Backend: TypeAlias = Literal["mmap", "pread"] | None
#: The dimension or None, each range's start and size, and whether only one rank has the tensor.
Cut: TypeAlias = tuple[int | None, list[tuple[int, int]], bool]
