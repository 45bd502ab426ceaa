"""The URLs that go to fsspec, and those that must not."""

import re
from typing import NamedTuple

from tensorkeep import _native
from tensorkeep._stores.faults import StoreError

# In these, what stands before an `@` is a container, and no user.
_AZURE_SCHEMES = ("abfs", "abfss", "az", "wasb", "wasbs")


class Url(NamedTuple):
    #: In lower case.
    scheme: str
    #: With any user, password and port.
    authority: str
    #: Empty, or from its slash.
    path: str

    @classmethod
    def parse(cls, text: str) -> "Url":
        scheme, _, rest = text.partition("://")
        authority, slash, path = rest.partition("/")
        return cls(scheme.lower(), authority, slash + path)

    @property
    def text(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    @property
    def host(self) -> str:
        return self.authority.rpartition("@")[2]

    @property
    def password(self) -> str:
        return self.authority.rpartition("@")[0].partition(":")[2]

    @property
    def is_azure(self) -> bool:
        return self.scheme in _AZURE_SCHEMES

    def shown(self) -> str:
        if self.is_azure and ":" not in self.authority:
            return self.text
        return _native.without_secrets(self.text)

    def check(self) -> None:
        """A model's files supply the ends of paths, and packages read settings from these forms."""
        outside_ipv6 = re.sub(r"\[[0-9a-fA-F:.]*\]", "", self.authority)
        if any("::" in part for part in (self.scheme, outside_ipv6, self.path)):
            raise StoreError(
                "unsupported",
                "URLs that are chained with `::` are not supported. Name the file or the archive "
                "by its own URL, or give a file system to `tensorkeep.add_store`",
            )
        if re.search(r"\?.*=", self.authority + self.path, re.DOTALL):
            raise StoreError(
                "invalid_argument",
                "a URL for fsspec cannot have a query. Give a signature or another setting to the "
                "file system, and that to `tensorkeep.add_store`",
            )
        if "\\" in self.path and ".." in re.split(r"[/\\]", self.path):
            raise StoreError(
                "invalid_argument",
                "on some servers, `..` beside a backslash leads out of the folder. Rename the file",
            )
