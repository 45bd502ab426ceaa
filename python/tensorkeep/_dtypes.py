"""The names that torch, NumPy and ml_dtypes share for the format's dtypes."""

from tensorkeep._errors import SafetensorError

# F4 is torch's name, for a pair of values. No framework has the packed F6 types.
NAMES = {
    "BOOL": "bool",
    "I8": "int8",
    "U8": "uint8",
    "I16": "int16",
    "U16": "uint16",
    "I32": "int32",
    "U32": "uint32",
    "I64": "int64",
    "U64": "uint64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
    "C64": "complex64",
}
CODES = {name: code for code, name in NAMES.items()}
#: What a cast converts among.
FLOATS = {code for code in NAMES if code.startswith(("F8_", "F16", "BF16", "F32", "F64"))}


def unknown(name: str, key: str | None = None) -> SafetensorError:
    """Make the error for a dtype that the format lacks."""
    where = "" if key is None else f" in tensor {key!r}"
    return SafetensorError(f'Unknown dtype "{name}"{where}. Supported dtypes: {", ".join(CODES)}')


def name_of(dtype: object) -> str:
    """Return a name such as "float32" for a name, or for any framework's dtype."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or dtype
    text = str(name).rpartition(".")[2]
    return text if text in NAMES else text.lower().removesuffix("_")


def code_of(name: str) -> str | None:
    """Return the header's name for a dtype, given that or a framework's name."""
    if name in NAMES or name.upper() in ("F6_E2M3", "F6_E3M2"):
        return name.upper()
    return "F4" if name == "float4_e2m1fn" else CODES.get(name)


def cast_target(dtype: object) -> str | None:
    """Return the code of a dtype that tensors can be cast to, or None for None."""
    if dtype is None:
        return None
    name = name_of(dtype)
    code = CODES.get(name, name)
    if code not in FLOATS:
        raise ValueError(
            f"dtype must be float64, float32, float16, bfloat16 or a float8 type, not {name}"
        )
    return code
