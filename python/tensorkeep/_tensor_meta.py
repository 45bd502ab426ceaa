"""A tensor's entry in the header."""


class TensorMeta:
    """What `safe_open.get_tensor_meta` returns."""

    __module__ = "tensorkeep"
    __slots__ = ("_data_offsets", "_dtype", "_shape")

    def __init__(self, dtype: str, shape: list[int], data_offsets: tuple[int, int]) -> None:
        self._dtype, self._shape, self._data_offsets = dtype, shape, data_offsets

    @property
    def dtype(self) -> str:
        """The header's name for it, such as "F32"."""
        return self._dtype

    @property
    def shape(self) -> list[int]:
        return list(self._shape)

    @property
    def data_offsets(self) -> tuple[int, int]:
        """Where its bytes start and end, counted from the end of the header."""
        return self._data_offsets

    def __repr__(self) -> str:
        return (
            f'TensorMeta {{ dtype: "{self._dtype}", shape: {self._shape}, '
            f"data_offsets: {self._data_offsets} }}"
        )
