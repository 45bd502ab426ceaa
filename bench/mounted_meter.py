"""Measuring a contender that reads its input through the slow mount."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import slow_mount
from meter import Meter, cache, files_in, highest_rise, private_bytes


class MountedMeter(Meter):
    """Cold and warm describe the mount's page cache. The files behind it are always warm."""

    def __init__(self, mount: slow_mount.Mount, backing: Path, output: Path, cold: bool) -> None:
        super().__init__(mount.path, output, cold=cold, large=True)
        self._mount = mount
        self._backing = backing

    def prepare(self) -> None:
        self._mount.delay_us = 0
        super().prepare()
        cache(self._backing)
        self._mount.delay_us = slow_mount.DELAY_US
        self._mount.reset_counts()

    @contextlib.contextmanager
    def timed(self, barrier: Callable[[], object] = lambda: None) -> Iterator[None]:
        with super().timed(barrier), highest_rise(private_bytes) as private:
            yield
        mount, size = self._mount, sum(file.stat().st_size for file in files_in(self._backing))
        self.amounts = {
            "private: {:,.0f} MB": private() / 1e6,
            "served: {:.2f}x": mount.bytes / size,
            "reads: {:,}": mount.reads,
            "at once: {}": mount.most_in_flight,
        }
        mount.delay_us = 0


@contextlib.contextmanager
def mounted_meter(folder: Path, output: Path, cold: bool) -> Iterator[Meter]:
    # With the default options, a file is never warm when it has just been opened.
    with slow_mount.mounted(folder, keep_cache=not cold) as mount:
        yield MountedMeter(mount, folder, output, cold)
