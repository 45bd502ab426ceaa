from collections.abc import Callable
from typing import Any, TypeAlias

from tensorkeep._memory import View, Views
from tensorkeep._typing import BytesLike, Cut, Metadata, Path, Source, Target

# Whether it is HIP, the device's index, and the stream.
_Stream: TypeAlias = tuple[bool, int, int]
# An address and a size.
_DeviceMemory: TypeAlias = tuple[int, int, _Stream]
_DTypeRules: TypeAlias = list[tuple[str, str | None]]

version: str
checksums_key: str
manifest_name: str
set_id_key: str

def num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def limit_names() -> list[str]: ...
def get_limit(name: str, /) -> int: ...
def set_limit(name: str, value: int, /) -> None: ...

class Buffer:
    """Writable bytes, through the buffer protocol."""

class Adapter:
    """How one framework takes tensors.

    `converter_for("BF16")` gives None if the framework has no such type, or else a function that
    makes a tensor: from a DLPack capsule if `dlpack`, otherwise from a shape and a `Buffer`.
    Mapped bytes are used only at a multiple of `alignment`. `copies` says that the tensor will
    not keep the memory, so large loads go in batches. With `dlpack`, `remake_empty` replaces a
    tensor that has no elements.
    """

    def __init__(
        self,
        converter_for: Callable[[str], Callable[..., Any] | None],
        *,
        dlpack: bool = False,
        alignment: int = 1,
        max_rank: int = 64,
        copies: bool = False,
        remake_empty: Callable[[Any], Any] | None = None,
    ) -> None: ...

class Partition:
    def cuts(self, rank: int, stage: int, /) -> dict[str, Cut]:
        """Leave out the parts of quantized weights that are not boxes of stored tensors."""

class Losses:
    """What one cast or sum counts as it is read: the values that overflow, or become zero."""

    def identity(self) -> int: ...

class Tensor:
    """Lazy values. Every method reads nothing."""

    @staticmethod
    def holding(view: View, can_move: bool) -> Tensor:
        """Keep a view of the host's memory alive, with no copy.

        With `can_move`, its owner is a storage of torch's, and each read asks for its address.
        """
    @staticmethod
    def concatenate(parts: list[Tensor], axis: int, /) -> Tensor: ...
    @staticmethod
    def weighted_sum(terms: list[tuple[Tensor, float]], losses: Losses, /) -> Tensor: ...
    def identity(self) -> int:
        """Return a number that is equal for copies of one handle, while any of them lives."""
    def nesting(self) -> int:
        """Return through how many views, at most, a read passes."""
    def crosswise(self) -> Tensor:
        """Return the same values, to be read in the way that suits a transposed tensor."""
    def slice(self, key: object) -> Tensor: ...
    def cast(self, dtype: str, losses: Losses, /) -> Tensor: ...
    def permute(self, order: list[int], /) -> Tensor: ...
    def reshape(self, shape: list[int], /) -> Tensor: ...

class Catalog:
    """Any model. Tensors are numbered in storage order, and an index must be below `len`."""

    @staticmethod
    def open(target: Source, options: dict[str, Any]) -> Catalog:
        """Open any format, or a list of shards. Its tensors are read into memory of their own."""
    @staticmethod
    def open_each(targets: list[Target], options: dict[str, Any], /) -> list[Catalog]:
        """Open each, but join every run of shards that have no name in common."""
    @staticmethod
    def open_file(target: Target, mapped: bool | None, verify: bool) -> Catalog:
        """Read just the header. With no `mapped`, it is mapped if its pages can be shared."""
    @staticmethod
    def open_state(target: Target, mapped: bool, verify: bool) -> Catalog:
        """Open a safetensors file by its header, or a pickle as the saved state that it would be.

        A file object is left after the checkpoint. An error has the attribute `_is_unsupported` if
        the file may be sound, and holds what a saved state cannot or is past a limit.
        """
    @staticmethod
    def from_bytes(data: BytesLike, verify: bool) -> Catalog: ...
    @staticmethod
    def snapshot(views: dict[str, View], metadata: Metadata) -> Catalog:
        """Copy the views, in parallel."""
    @staticmethod
    def of_one(origin: Catalog | None, name: str, tensor: Tensor) -> Catalog:
        """Hold one tensor. Errors name the file that `origin`'s do."""
    def lazy(self, index: int, /) -> Tensor: ...
    def __len__(self) -> int: ...
    def __contains__(self, name: str, /) -> bool: ...
    def keys(self, by_name: bool = False) -> list[str]: ...
    def index_of(self, name: str) -> int: ...
    def name(self, index: int, /) -> str: ...
    def data_offsets(self, index: int, /) -> tuple[int, int]:
        """Start at 0 for every tensor, unless the catalog is one safetensors file."""
    def dtype(self, index: int, /) -> str: ...
    def shape(self, index: int, /) -> list[int]: ...
    def describe(self, name: str, /) -> tuple[str, list[int], int]:
        """Return the dtype, the shape and the size in bytes."""
    def metadata(self) -> dict[str, str] | None: ...
    def is_pickle(self) -> bool:
        """Return whether `open_state` found a pickle."""
    def format(self) -> str: ...
    def files(self) -> list[bytes]: ...
    def other_files(self) -> list[bytes]:
        """Return the paths of the config, the tokenizer and the rest, inside the model's folder."""
    def read_other_file(self, name: bytes, most_bytes: int, /) -> bytes | None:
        """Return None if it is larger than that."""
    def skipped(self) -> dict[str, str]: ...
    def warnings(self) -> list[str]: ...
    def unsafe_imports(self) -> list[str]: ...
    def quantized(self) -> dict[str, tuple[str, tuple[int, ...], float, tuple[str, ...]]]: ...
    def tensors(
        self, adapter: Adapter, cast_to: str | None, names: list[str] | None
    ) -> dict[str, Any]: ...
    def tensor(self, index: int, adapter: Adapter, /) -> Any: ...
    def slice(self, index: int, key: object, adapter: Adapter) -> Any:
        """Return None for an advanced index."""
    def slice_shape(self, index: int, key: object, adapter: Adapter) -> list[int] | None:
        """Return None for an advanced index."""
    def upload(self, index: int, key: object, dtype: str, target: _DeviceMemory) -> None:
        """Read a slice of a catalog from `open_file` to a device, casting to that dtype."""
    def stop_reading_ahead(self) -> None: ...
    def raw(self, index: int, /) -> bytearray: ...
    def cast(self, dtype: str, /) -> Catalog: ...
    def parts(self, boxes: list[tuple[str, str, list[int], list[int]]], /) -> Catalog:
        """Return a catalog with a tensor for each `(new name, name, start, size)`."""
    def packed_builtin_plan(self) -> str | None:
        """Return the built-in plan by the config in its archive, or None if it is in none."""
    def partition(self, plan: str, world_size: int, stages: int, /) -> Partition: ...
    def share(
        self, partition: Partition, rank: int, stage: int, cast_to: str | None
    ) -> Catalog: ...
    def sample(self, name: str, size: int, /) -> bytes:
        """Return a tensor's first bytes."""
    def fill(
        self,
        destinations: list[tuple[str, str, int, int]],
        device: _Stream | None = None,
    ) -> None:
        """Read each `(name, dtype, address, size)`, casting to that dtype."""
    def same_values(self, first: str, second: str, /) -> bool: ...
    def hash(self) -> str: ...
    def save(self, target: Target, durable: bool) -> None: ...
    def select(self, root: str, include: list[str], exclude: list[str], /) -> Catalog: ...
    def rename(self, rules: list[tuple[str, str]], /) -> Catalog: ...
    def rename_with(self, new_name: Callable[[str], str | None], /) -> Catalog: ...
    def cast_model(self, dtype: str | None, dtype_for: _DTypeRules) -> Catalog:
        """Unlike `cast`, keep the config and the other files."""
    def dequantize(self) -> Catalog: ...
    def to_torch_layout(self) -> Catalog: ...
    def quantize(
        self,
        scheme: str,
        keep_float: list[str],
        dtype_for: _DTypeRules,
        quantize_only: list[str],
        imatrix: Path | None,
    ) -> Catalog: ...
    def with_tensors(self, tensors: list[tuple[str, Tensor, list[Losses]]], /) -> Catalog: ...
    def losses(self, index: int, /) -> list[Losses]: ...
    def tied_names(self) -> dict[str, str]:
        """Return the stored name of each name that the metadata ties to one."""
    def packed_weights(self) -> list[list[str]]:
        """Return the parts of each weight that is stored as codes and scales, the codes first."""
    def with_config(self, settings: str, file: str, /) -> Catalog:
        """`settings` is JSON."""
    def save_model(self, output: Path, options: dict[str, Any]) -> dict[str, Any]:
        """Unlike `save`, write the other files too, and return the report."""

class PendingUpload:
    """Copies that are in flight. Dropping it waits for them."""

    def finish(self) -> None: ...
    def abandon(self) -> None:
        """Wait too, but report no failure."""

class ReadQueue:
    """Reads tensors ahead: into pinned memory for a `device`, or into memory of their own."""

    def __init__(self, threads: int, device: _Stream | None) -> None: ...
    def add(self, catalog: Catalog, first_key: int, /) -> None:
        """Queue every tensor, under `first_key` plus its index."""
    def take(self, catalog: Catalog, index: int, key: int, adapter: Adapter, /) -> Any: ...
    def upload(
        self, catalog: Catalog, index: int, key: int, target: _DeviceMemory, /
    ) -> PendingUpload: ...
    def pause(self) -> None:
        """Free what was read ahead, until the next tensor is asked for."""
    def clear(self) -> None:
        """Also end the waits of other threads, with an error."""

class StreamWriter:
    def __init__(
        self,
        target: Target,
        tensors: list[tuple[str, str, list[int]]],
        metadata: Metadata,
        durable: bool,
    ) -> None: ...
    def remaining(self) -> list[str]: ...
    def write(self, name: str, view: View | Tensor) -> None: ...
    def commit(self) -> None: ...
    def abandon(self) -> None: ...

def save_sharded(
    views: Views, folder: Path, max_size: str, metadata: Metadata, durable: bool
) -> None: ...
def save(views: Views, filename: Target, metadata: Metadata, durable: bool) -> None: ...
def serialize(views: Views, metadata: Metadata) -> bytes: ...
def convert(input: Path, output: Path, options: dict[str, Any]) -> dict[str, Any]: ...
def merge(
    inputs: list[Path], output: Path, weights: list[float], is_slerp: bool, options: dict[str, Any]
) -> dict[str, Any]: ...
def is_gguf_type(name: str, /) -> bool: ...
def builtin_plan(config: str, /) -> str: ...
def builtin_plan_at(model: Path, /) -> str: ...
def scan(path: Path, allow: list[str], max_bytes: int | None, /) -> list[tuple[Any, ...]]: ...
def read_allowed_names(path: Path, /) -> list[str]: ...
def has_driver(is_hip: bool, /) -> bool: ...
def is_local(path: Path, /) -> bool:
    """Return whether a file or folder is on a local disk."""

def share_reads(begin: bool, /) -> None:
    """Begin or end a time in which every thread reads through the page cache. These nest."""

def release_pinned_memory() -> None: ...
def write_manifest(
    path: Path,
    *,
    id: str,
    files: list[str],
    metadata: Metadata,
    tensors: list[tuple[str, str, list[int], list[tuple[int, str, list[int], list[int]]]]],
    values: list[tuple[str, int, str]],
    paths: str | None,
    durable: bool,
) -> None:
    """Replace a manifest of pieces atomically.

    A tensor is its name, dtype, shape and pieces. A piece is a file's number, the name there, its
    start in the whole and its shape. A value is its name, a file's number and the name there.
    `paths` is JSON.
    """

def read_manifest(path: Path, /) -> tuple[list[str], list[tuple[str, int, str]], str | None]:
    """Return the files, the values and the paths."""

def check_writable(path: Path, /) -> None: ...
def location_text(path: Path, /) -> str: ...
def is_url(path: Path, /) -> bool: ...
def without_secrets(path: Path, /) -> str: ...
def resolved(url: Path, /) -> str: ...
def join(folder: Path, name: str, /) -> str: ...
def replace_file(source: Path, target: Path, /) -> None: ...
def check_served(path: Path, /) -> None: ...
def is_folder(resolved: Path, /) -> bool: ...
def files_in(folder: Path, /) -> list[str]: ...
def remove(file: Path, /) -> None: ...
def add_store(scheme: str, is_writable: bool, /) -> None:
    """Send the scheme's URLs to `_stores.table`."""
