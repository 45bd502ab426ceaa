"""What a file system raises, as a code of the native library and a text with no secrets."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

Code = Literal["invalid_argument", "not_found", "unsupported", "io", "unavailable"]

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|token|credential|connection_string|authorization|cookie|key$", re.I
)
_CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "GCSFS_", "FSSPEC_", "HF_")
_SECRET_PATTERNS = [
    (re.compile(r"(?<=://)[^\s/@:]*:[^\s@]*@"), ""),
    (re.compile(r"\?[^\s'\"<>?]*=[^\s'\"<>]*"), ""),
    (re.compile(r"\b(Bearer|Basic|SharedKey) [\w+/=.:~-]{8,}"), r"\1 ***"),
    (
        re.compile(
            r"(\b(?:sig|[\w-]*(?:signature|token|password|secret|credential|key))['\"]?=['\"]?"
            r"|\b[\w-]*(?:signature|-token|_token|password|secret|_key)['\"]?: ?['\"]?)"
            r"[^\s'\"&;,]+",
            re.I,
        ),
        r"\1***",
    ),
]
# Replacing a shorter value, such as `token="anon"`, would garble ordinary words.
_SHORTEST_SECRET = 5
_LONGEST_TEXT = 400


class StoreError(Exception):
    """A failure in our own words. The native library adds the file's name."""

    def __init__(self, code: Code, text: str) -> None:
        super().__init__(text)
        self.code, self.text = code, text


class ChangedError(StoreError):
    def __init__(self) -> None:
        super().__init__("unavailable", "it changed on the server while it was read. Open it again")


def secrets_in(settings: Mapping[str, object], *, is_secret: bool = False) -> Iterator[str]:
    """Yield the values of the settings whose names suggest a secret, at any depth."""
    for name, value in settings.items():
        is_hidden = is_secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            yield from secrets_in(value, is_secret=is_hidden)
        elif is_hidden and isinstance(value, str):
            yield value
            # A connection string or a shared access signature may be repeated in part.
            yield from re.findall(r"(?:key|sig|signature)=([^;&]+)", value, re.I)


def scrubbed(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """Return the type and text of another package's exception, fit for a message."""
    text = str(error)
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(_CLOUD_VARIABLES)
    }
    for secret in sorted({*secrets, *secrets_in(variables)}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    # The patterns are slow on a whole page of HTML.
    text = text[: 10 * _LONGEST_TEXT]
    for pattern, replacement in _SECRET_PATTERNS:
        text = pattern.sub(replacement, text)
    text = " ".join(text.split()).rstrip(".")
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _is_denial(error: Exception) -> bool:
    # Only s3fs raises `PermissionError`. gcsfs and Azure's library give the status.
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return (
        isinstance(error, PermissionError)
        or any(status in (401, 403) for status in statuses)
        or str(error).startswith("Forbidden")
    )


def translated(error: Exception, action: str, secrets: Iterable[str]) -> StoreError:
    """`action` completes "cannot", as in "read it"."""
    if isinstance(error, StoreError):
        return error
    said = scrubbed(error, secrets)
    if _is_denial(error):
        return StoreError(
            "io", f"cannot {action}: access is denied ({said}). Check the credentials"
        )
    if isinstance(error, NotImplementedError):
        return StoreError(
            "unsupported", f"cannot {action}: the file system lacks that ({said}). Use a local path"
        )
    return StoreError(
        "unavailable",
        f"cannot {action} ({said}). Check the URL, the credentials and the network",
    )
