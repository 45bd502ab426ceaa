"""An upload through adlfs, which ignores `autocommit`: it stages blocks, and `close` commits."""

import sys
from typing import Any

from tensorkeep._stores.upload import BATCH_BYTES, TakenError, Upload


class AzureUpload(Upload):
    def _begin(self, fs: Any) -> None:
        # With so large a block, the file sends nothing until `_send_rest` tells it to.
        mode = "xb" if self._expects_new else "wb"
        self._file = fs.open(self._path, mode, block_size=sys.maxsize, autocommit=True)

    def _take(self, fs: Any, data: bytes) -> None:
        self._file.write(data)
        if self._file.buffer.tell() >= max(BATCH_BYTES, self._part_bytes):
            self._send_rest(fs)

    def _send_rest(self, fs: Any) -> None:
        """`flush` wants at least a block, and sends all that it holds as parallel blocks."""
        if held := self._file.buffer.tell():
            self._file.blocksize = min(held, self._part_bytes)
            self._file.flush()
            self._file.blocksize = sys.maxsize

    def _publish(self, fs: Any) -> None:
        try:
            self._file.close()
        except FileExistsError:
            raise TakenError from None

    def _abandon(self, fs: Any) -> None:
        """Azure has no way to remove staged blocks, and drops them after a week."""
