"""A multipart upload through s3fs, whose own file objects send one part at a time."""

import asyncio
from typing import Any

from fsspec.asyn import sync

from tensorkeep._stores.s3fs_reads import error_code
from tensorkeep._stores.upload import BATCH_BYTES, TakenError, Upload


class S3Upload(Upload):
    def _call(self, fs: Any, method: str, **options: Any) -> Any:
        bucket, key, _ = fs.split_path(self._path)
        return fs._call_s3(method, Bucket=bucket, Key=key, **self._id, **fs.req_kw, **options)

    def _begin(self, fs: Any) -> None:
        self._id: dict[str, str] = {}
        self._parts: list[dict[str, Any]] = []
        self._held = [bytearray()]
        self._id["UploadId"] = sync(fs.loop, self._call, fs, "create_multipart_upload")["UploadId"]

    def _take(self, fs: Any, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if len(self._held[-1]) == self._part_bytes:
                if (len(self._held) + 1) * self._part_bytes > BATCH_BYTES:
                    self._send_rest(fs)
                self._held.append(bytearray())
            room = self._part_bytes - len(self._held[-1])
            self._held[-1] += rest[:room]
            rest = rest[room:]

    def _send_rest(self, fs: Any) -> None:
        self._parts += sync(fs.loop, self._send_held, fs)
        self._held = []

    async def _send_held(self, fs: Any) -> list[dict[str, Any]]:
        async def send(number: int, body: bytearray) -> dict[str, Any]:
            reply = await self._call(fs, "upload_part", PartNumber=number, Body=body)
            # S3 wants the parts' checksums back if the upload was begun with an algorithm.
            algorithm = fs.s3_additional_kwargs.get("ChecksumAlgorithm", "").upper()
            kept = {name: reply[name] for name in ("ETag", f"Checksum{algorithm}") if name in reply}
            return {"PartNumber": number, **kept}

        numbered = enumerate(self._held, len(self._parts) + 1)
        # Every part ends before a failure is raised, or one might land after the abort.
        results = await asyncio.gather(*(send(*each) for each in numbered), return_exceptions=True)
        parts = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            parts.append(result)
        return parts

    def _publish(self, fs: Any) -> None:
        def complete(**condition: str) -> None:
            options = {"MultipartUpload": {"Parts": self._parts}, **condition}
            sync(fs.loop, self._call, fs, "complete_multipart_upload", **options)

        if not self._expects_new:
            complete()
            return
        try:
            complete(IfNoneMatch="*")
        except OSError as error:
            if error_code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise TakenError from None
            if error_code(error) != "NotImplemented":
                raise
            complete()  # some servers know no conditions

    def _abandon(self, fs: Any) -> None:
        self._held = []
        if self._id:
            sync(fs.loop, self._call, fs, "abort_multipart_upload")
