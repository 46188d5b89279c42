"""How labels are carried over and new types are told, as parameters."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TransferRecipe:
    #: Axes of variation within the types, which the classifier learns to discount.
    n_factors: int = 20
    #: How hard the mean of a type with few cells is pulled towards the others, gene by gene.
    shrinkage: float = 1.0
    #: A type's prior is its size to this power, so that small types are not drowned.
    prior_power: float = 0.25
    #: A cell that is near the average of all cells resembles no type. This is the weight of that.
    blandness: float = 0.5
    #: Surprising genes start to count at this many deviations above the reference's own.
    surprise_onset: float = 3.0
    #: The same for a cell on its own, whose distance is noisier.
    lone_onset: float = 2.3
    #: A cell's novelty is pooled with that of its neighbours in the query.
    n_neighbors: int = 20
    own_weight: float = 1 / 3


RECIPES = {"scx": TransferRecipe()}
