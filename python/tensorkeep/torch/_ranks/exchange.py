"""Reading boxes of stored tensors into place, such that a team reads each byte once."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist

from tensorkeep._native import Catalog
from tensorkeep.torch._fill import fill, stored_shape
from tensorkeep.torch._ranks.boxes import Box, runs_of
from tensorkeep.torch._ranks.team import Team
from tensorkeep.torch._tensors import DTYPES, INTEGERS

# For one round: what a rank reads, and at worst as much to and from each of the others.
_BUFFER_BYTES = 96 << 20
_SMALLEST_READ = 256 << 10
# Any dtype can be viewed at such an offset.
_ALIGNMENT = 8


class Want(NamedTuple):
    name: str
    #: As torch counts, where F4 values are pairs.
    box: Box
    target: torch.Tensor


def read_alone(catalog: Catalog, wants: Sequence[Want]) -> None:
    _read_in_order(catalog, sorted(wants, key=lambda want: catalog.index_of(want.name)))


def _read_in_order(catalog: Catalog, wants: Sequence[Want]) -> None:
    parts = []
    targets: dict[str, torch.Tensor] = {}
    for name, box, target in wants:
        start, size = list(box.start), list(box.size)
        if catalog.describe(name)[0] == "F4" and size:
            start[-1], size[-1] = 2 * start[-1], 2 * size[-1]
        # Errors show the key.
        key = name if name not in targets else f"{name}, part {len(targets)}"
        parts.append((key, name, start, size))
        targets[key] = target
    fill(catalog.parts(parts), targets)


class _Block(NamedTuple):
    """A stretch of a stored tensor, or a part of one, in a buffer of bytes."""

    name: str
    box: Box
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return -(-self.box.elements * self.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT


def _lay_out(buffer: torch.Tensor, blocks: Sequence[_Block]) -> list[torch.Tensor]:
    offsets = itertools.accumulate((block.nbytes for block in blocks), initial=0)
    return [
        buffer[offset : offset + block.box.elements * block.dtype.itemsize]
        .view(block.dtype)
        .view(block.box.size)
        for block, offset in zip(blocks, offsets, strict=False)
    ]


def _copy(target: torch.Tensor, source: torch.Tensor) -> None:
    if target.dtype == source.dtype:  # torch cannot copy every dtype
        target, source = (each.view(INTEGERS[each.element_size()]) for each in (target, source))
    target.copy_(source)


def _needs_exchange(boxes: Sequence[Box], shape: Sequence[int]) -> bool:
    """Ranks that each want a stretch of their own read it themselves."""
    if not all(box.is_one_run(shape) for box in boxes):
        return True
    return any(left.overlap(right) for left, right in itertools.pairwise(sorted(boxes)))


class _Exchange:
    """Every rank works out the same rounds, from what each wants."""

    def __init__(self, catalog: Catalog, wants: Sequence[Want], team: Team) -> None:
        self._catalog, self._wants, self._team = catalog, wants, team
        # By name, then by rank: the position among that rank's wants, and the box.
        self._wanted: dict[str, dict[int, list[tuple[int, Box]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for rank, listed in enumerate(team.gather([(want.name, want.box) for want in wants])):
            for position, (name, box) in enumerate(listed):
                self._wanted[name][rank].append((position, box))
        self._read_bytes = max(_SMALLEST_READ, _BUFFER_BYTES // (2 * team.size + 1))
        # Files with the same tensors may hold them in another order, and rank 0's counts.
        self._order = team.gather(catalog.keys() if team.rank == 0 else [])[0]
        self._received: tuple[torch.Tensor, list[tuple[int, int, _Block]]] | None = None
        self._buffers: dict[str, torch.Tensor] = {}

    def _boxes_of(self, name: str) -> list[Box]:
        return [box for listed in self._wanted[name].values() for _, box in listed]

    def _is_exchanged(self, name: str) -> bool:
        return len(self._wanted[name]) > 1 and _needs_exchange(
            self._boxes_of(name), stored_shape(self._catalog, name)
        )

    def _turns(self, names: Sequence[str]) -> list[list[_Block]]:
        """Return what is read at a time, in storage order. The ranks take turns."""
        turns: list[list[_Block]] = []
        room = 0
        for name in names:
            dtype, boxes = DTYPES[self._catalog.describe(name)[0]], set(self._boxes_of(name))
            for box in runs_of(
                stored_shape(self._catalog, name),
                self._read_bytes // _ALIGNMENT * _ALIGNMENT // dtype.itemsize,
            ):
                block = _Block(name, box, dtype)
                if not any(map(box.overlap, boxes)):
                    continue
                if block.nbytes > room:
                    turns.append([])
                    room = self._read_bytes
                turns[-1].append(block)
                room -= block.nbytes
        return turns

    def _pieces(self, turn: Sequence[_Block], rank: int) -> list[tuple[int, int, _Block]]:
        """Return what a rank wants of a turn: the block's position, the want's, and the piece."""
        return [
            (index, position, block._replace(box=common))
            for index, block in enumerate(turn)
            for position, box in self._wanted[block.name].get(rank, ())
            if (common := block.box.overlap(box))
        ]

    def run(self) -> None:
        team = self._team
        exchanged = [name for name in self._order if self._is_exchanged(name)]
        skipped = set(exchanged)
        team.attempt(
            lambda: read_alone(
                self._catalog, [want for want in self._wants if want.name not in skipped]
            )
        )
        turns = team.attempt(lambda: self._turns(exchanged))
        for first in range(0, len(turns), team.size):
            this_round = turns[first : first + team.size]
            this_round += [[]] * (team.size - len(this_round))
            arguments = team.attempt(functools.partial(self._prepare, this_round))
            dist.all_to_all_single(*arguments, group=team.group)
        team.attempt(self._unpack)

    def _buffer(self, role: str, size: int) -> torch.Tensor:
        if role not in self._buffers or len(self._buffers[role]) < size:
            self._buffers.pop(role, None)
            room = max(size, self._read_bytes)
            self._buffers[role] = torch.empty(room, dtype=torch.uint8, device=self._team.device)
        return self._buffers[role][:size]

    def _place(self, position: int, piece: _Block, values: torch.Tensor) -> None:
        want = self._wants[position]
        _copy(piece.box.within(want.target.detach(), want.box), values)

    def _unpack(self) -> None:
        if self._received is not None:
            buffer, pieces = self._received
            for (_, position, piece), values in zip(
                pieces, _lay_out(buffer, [each[2] for each in pieces]), strict=True
            ):
                self._place(position, piece, values)
        self._received = None

    def _prepare(
        self, this_round: Sequence[Sequence[_Block]]
    ) -> tuple[torch.Tensor, torch.Tensor, list[int], list[int]]:
        """Place the last round's pieces, read this rank's turn, and pack it for the others."""
        self._unpack()
        me, mine = self._team.rank, this_round[self._team.rank]
        blocks = _lay_out(self._buffer("read", sum(block.nbytes for block in mine)), mine)
        _read_in_order(
            self._catalog,
            [Want(each.name, each.box, values) for each, values in zip(mine, blocks, strict=True)],
        )
        for index, position, piece in self._pieces(mine, me):
            self._place(position, piece, piece.box.within(blocks[index], mine[index].box))

        ranks = range(self._team.size)
        outgoing = [self._pieces(mine, rank) if rank != me else [] for rank in ranks]
        incoming = [self._pieces(this_round[rank], me) if rank != me else [] for rank in ranks]
        sent_sizes, received_sizes = (
            [sum(piece.nbytes for _, _, piece in pieces) for pieces in side]
            for side in (outgoing, incoming)
        )
        sent, pieces = self._buffer("sent", sum(sent_sizes)), list(itertools.chain(*outgoing))
        for (index, _, piece), packed in zip(
            pieces, _lay_out(sent, [each[2] for each in pieces]), strict=True
        ):
            _copy(packed, piece.box.within(blocks[index], mine[index].box))
        self._received = (
            self._buffer("received", sum(received_sizes)),
            list(itertools.chain(*incoming)),
        )
        return self._received[0], sent, received_sizes, sent_sizes


def read_together(catalog: Catalog, wants: Sequence[Want], team: Team) -> None:
    """Every rank of the team must call it, with catalogs that it has checked to be the same."""
    with torch.no_grad():
        _Exchange(catalog, [want for want in wants if math.prod(want.box.size)], team).run()
