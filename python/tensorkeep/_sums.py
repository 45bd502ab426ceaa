"""Sums of lazy tensors, multiplied out so that no chain of them nests."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tensorkeep._native import Losses, Tensor


class Term(NamedTuple):
    values: Tensor
    weight: float
    #: Of the casts and sums within `values`.
    losses: list[Losses]


class Sum(NamedTuple):
    """`scale` times a sum of terms that are not sums. The first term gives the dtype."""

    #: By the identity of their values.
    terms: dict[int, Term]
    scale: float = 1

    @staticmethod
    def of_one(values: Tensor, losses: list[Losses]) -> Sum:
        return Sum({values.identity(): Term(values, 1, losses)})

    @staticmethod
    def of(parts: Iterable[tuple[Sum, float]]) -> Sum:
        terms: dict[int, Term] = {}
        for part, factor in parts:
            for key, (values, weight, losses) in part.terms.items():
                earlier = terms[key].weight if key in terms else 0
                terms[key] = Term(values, earlier + factor * part.scale * weight, losses)
        return Sum(terms)

    def times(self, factor: float) -> Sum:
        return Sum(self.terms, self.scale * factor)

    def losses(self) -> list[Losses]:
        return [each for term in self.terms.values() for each in term.losses]

    def tensor(self, losses: Losses) -> Tensor:
        terms = [(term.values, term.weight) for term in self.terms.values()]
        if abs(self.scale) != 1 and len({weight < 0 for _, weight in terms}) > 1:
            # A difference is scaled as a whole, as rounding its terms first would swamp it.
            return Tensor.weighted_sum([(Tensor.weighted_sum(terms, Losses()), self.scale)], losses)
        return Tensor.weighted_sum([(each, weight * self.scale) for each, weight in terms], losses)
