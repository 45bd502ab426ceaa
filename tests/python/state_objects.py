"""Values of the kinds that real checkpoints hold, and classes of a program's own."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import random
import types
import typing
import uuid

import ml_dtypes
import numpy as np
import torch


class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


class Bits(enum.IntFlag):
    A = 1
    B = 2


class Moments(typing.NamedTuple):
    count: int
    mean: object


@dataclasses.dataclass(frozen=True)
class Config:
    name: str
    mode: Mode
    folder: pathlib.Path


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float


class Settings(dict):
    pass


class History(list):
    pass


class Tree:
    """Its children point back at it, as the nodes of a config do."""

    def __init__(self, parent=None):
        self.parent, self.children = parent, []
        if parent:
            parent.children.append(self)


class Packed:
    def __init__(self, number):
        self.number = number

    def __getstate__(self):
        return f"{self.number:x}"

    def __setstate__(self, text):
        self.number = int(text, 16)

    def __eq__(self, other):
        return self.number == other.number

    __hash__ = None


class Tagged(torch.Tensor):
    pass


CLASSES = [Mode, Bits, Moments, Config, Slotted, Settings, History, Tree, Packed, Tagged]
OBJECTS = {
    "enum": Mode.SLOW,
    "flags": Bits.A | Bits.B,
    "enum key": {Mode.FAST: 1},
    "named tuple": Moments(3, torch.ones(2)),
    "dataclass": Config("run", Mode.FAST, pathlib.Path("/data")),
    "slots": Slotted(0.5),
    "dict subclass": Settings(a=1),
    "list subclass": History([1, 2]),
    "own state": Packed(255),
    "class": Config,
}


def _with_attribute():
    mapping = collections.OrderedDict(a=1)
    mapping.epoch = 3
    return mapping


_EAST = datetime.timezone(datetime.timedelta(hours=2), "East")
_FIELDS = np.dtype([("a", ">f4", (2,)), ("b", "S3"), ("c", "i2")], align=True)
VALUES = {
    "path": pathlib.Path("/data/é run"),
    "pure path": pathlib.PureWindowsPath("C:/runs/1"),
    "path key": {pathlib.Path("a"): 1, frozenset({1}): 2, (torch.int8, None): 3},
    "torch dtypes": [torch.bfloat16, torch.float8_e4m3fn, torch.qint8, torch.complex128],
    "devices": [torch.device("cpu"), torch.device("cuda", 3), torch.device("meta")],
    "layout": [torch.strided, torch.sparse_csr, torch.per_tensor_affine],
    "version": torch.__version__,
    "sets": [set(), {"b", "a"}, {1, (2, 3)}, frozenset({1.5})],
    "defaultdict": collections.defaultdict(list, a=[torch.ones(1)]),
    "deque": [collections.deque([1, torch.ones(1)], 5), collections.deque()],
    "range": [range(3), range(2**70, 0, -7), slice(1, None, 2), bytearray(b"\xff\0")],
    "dates": [
        datetime.date(2026, 2, 3),
        datetime.datetime(2026, 2, 3, 4, 5, 6, 7),
        datetime.datetime(2026, 2, 3, tzinfo=_EAST),
        datetime.time(1, 2, tzinfo=datetime.timezone.utc),
        datetime.timedelta(-1, 2, 3),
    ],
    "namespace": argparse.Namespace(rate=0.1, inner=types.SimpleNamespace(path=pathlib.Path())),
    "numbers": [decimal.Decimal("1.10"), fractions.Fraction(-1, 3), uuid.UUID(int=7)],
    "types": [int, str, dict, type(None), typing.Any, np.float32, torch.Tensor, ...],
    "attribute": _with_attribute(),
    "numpy dtypes": [
        *map(np.dtype, ("f4", ">i8", "?", "U3", "S1", "M8[3ns]", "m8", "O", "c16", ("f2", (2, 3)))),
        np.dtype(ml_dtypes.bfloat16),
        _FIELDS,
    ],
    "arrays": [
        np.array([["a", "bc"], ["", "é"]]).T,
        np.array([1j], np.complex128),
        np.array(["2026-01-02"], "M8[D]"),
        np.array([([1, 2], b"ab", 3)], _FIELDS),
        np.array([[None, "a"], [1.5, {2: 3}]], object).T,
    ],
    "array classes": [
        np.ones((2, 2)).view(np.matrix),
        np.rec.array([(1, 2.5)], names="a,b"),
    ],
    "results": [
        torch.ones(2, 2).max(0),
        torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)]),
    ],
    "scalars": [np.str_("é"), np.str_(""), np.datetime64("2026"), np.complex128(1j)],
}

_BITS = (np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
#: How to make each, and how to draw from it.
GENERATORS = {
    **{
        kind.__name__: (
            lambda kind=kind: np.random.Generator(kind(7)),
            lambda made: made.random(3, np.float32).tolist(),
        )
        for kind in _BITS
    },
    "RandomState": (lambda: np.random.RandomState(7), lambda made: made.randn(3).tolist()),
    "SeedSequence": (
        lambda: np.random.SeedSequence(7),
        lambda made: made.spawn(1)[0].generate_state(2).tolist(),
    ),
    "Random": (lambda: random.Random(7), lambda made: made.gauss(0, 1)),
}
