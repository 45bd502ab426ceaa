"""The exceptions, and their translation from the native library's."""

import os


def printable(text: object) -> str:
    """Escape what a terminal would act on, as a name from a file may hold it."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


class SafetensorError(Exception):
    """A file or an argument that cannot be used."""

    __module__ = "tensorkeep"

    def __str__(self) -> str:
        return printable(super().__str__())


class SliceError(SafetensorError, IndexError, ValueError):
    """A bad index. The reference raises any of the three, depending on framework and back end."""


class EndOfFileError(SafetensorError, EOFError):
    """A file object has nothing left to read."""


class FileError(SafetensorError, OSError):
    """A failed read or write. Each is also the `OSError` subclass of its `errno`."""

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _file_error, (self.errno, self.strerror, self.filename)

    def __str__(self) -> str:
        return printable(str(self.strerror))


def _file_error(number: int, message: str, filename: str | None) -> FileError:
    specific = type(OSError(number, ""))
    kind = FileError if specific is OSError else type(specific.__name__, (FileError, specific), {})
    error: FileError = kind(number, message, filename)
    error.errno, error.strerror, error.filename = number, message, filename
    error.args = (message,)
    return error


def _open_error(number: int, filename: str | None) -> OSError:
    """Make the built-in error, but with text in `args[0]`, where the reference has it."""
    reason = os.strerror(number)
    error = OSError(number, reason, filename)
    error.args = (printable(f"{reason}: {filename}") if filename else reason,)
    # Pickling keeps only `args` and these.
    vars(error).update(errno=number, strerror=reason, filename=filename)
    return error


_PREFIXES = {
    "open": "Error while deserializing header",
    "deserialize": "Error while deserializing",
    "serialize": "Error while serializing",
    "read": "",
}


def from_native(stage: str, message: str, phrase: str, number: int, file: bytes) -> Exception:
    """Make the exception for a native error. Its text starts as the reference's would."""
    filename = os.fsdecode(file) or None
    if number and stage == "open":
        return _open_error(number, filename)
    if number:
        phrase = f"I/O error: {os.strerror(number)} (os error {number})"
    text = ": ".join(part for part in (_PREFIXES[stage], phrase, message) if part)
    if number:
        return _file_error(number, text, filename)
    return SliceError(text) if phrase == "Error during slicing" else SafetensorError(text)


def unsavable(name: object, fault: str) -> ValueError:
    return ValueError(printable(f"Key `{name}` {fault}"))


def not_a(expected: str, name: object, value: object) -> ValueError:
    return unsavable(name, f"is invalid, expected {expected} but received {type(value)}")
