"""Over-cluster several times, merge each by split strength, and cut the average tree."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from .._embedding.cells import EmbeddedCells
from .._expression.matrix import linear
from .._graph.communities import find_communities
from .._graph.neighbors import unit_rows
from .._sparse import one_hot, with_values
from .._threads import thread_map
from .strength import CellEvidence, Exponents, merge_strengths
from .structure import has_structure
from .tree import Tree

MAX_CLUSTERS = 500
# No split of a single population is this strong, so one that is needs no further test.
_BEYOND_NOISE = 1.1
# The threshold stops falling at this many cells, or it would reach the strength of noise.
_MOST_EVIDENCE = 100_000


@dataclass(frozen=True)
class StartRecipe:
    #: One ensemble member for each.
    resolutions: tuple[float, ...] = (2, 2.5, 3, 4, 5, 6)
    leaf_resolution: float = 10
    exponents: Exponents = field(default_factory=Exponents)
    #: The strength that a split needs among 2,000 cells.
    threshold: float = 0.37
    #: More cells make the same split surer, so the bar falls with this power of their number.
    evidence_power: float = 0.15


@dataclass(frozen=True)
class StartingPartition:
    labels: np.ndarray
    leaves: np.ndarray
    #: Leaves by leaves: the log strength of the split between them, averaged over the ensemble.
    log_strengths: np.ndarray
    threshold: float
    structureless: bool


def find_start(
    embedded: EmbeddedCells,
    recipe: StartRecipe,
    n_clusters: int | None,
    resolution: float,
    rng: np.random.Generator,
) -> StartingPartition:
    values, n_cells = embedded.sample_logged, len(embedded.components)
    cells = CellEvidence(
        detected=with_values(values, np.ones_like(values.data)),
        linear=linear(values),
        directions=unit_rows(embedded.components[embedded.sample]),
        affinities=embedded.affinities,
    )
    at_least = (n_clusters or 2) + 2
    leaves = find_communities(cells.affinities, recipe.leaf_resolution, rng, at_least)
    to_leaves = one_hot(leaves).T.tocsr()

    def member(task: tuple[float, np.random.Generator]) -> np.ndarray:
        groups = find_communities(cells.affinities, *task, at_least)
        shares = (to_leaves @ one_hot(groups)).toarray() / np.bincount(leaves)[:, None]
        return shares @ merge_strengths(cells, groups, recipe.exponents) @ shares.T

    tasks = zip(recipe.resolutions, rng.spawn(len(recipe.resolutions)), strict=True)
    log_strengths = np.mean(list(thread_map(member, tasks)), axis=0)
    tree = Tree.build(log_strengths)

    threshold = (
        recipe.threshold
        * (2000 / min(n_cells, _MOST_EVIDENCE)) ** recipe.evidence_power
        / resolution
    )
    structureless = False
    if n_clusters is None:
        detected = embedded.expression.detected[embedded.sample]
        in_doubt = resolution <= 1 and tree.strengths.max() < _BEYOND_NOISE
        structureless = in_doubt and not has_structure(values, embedded.weights, detected)
        n_clusters = 1 if structureless else max(2, 1 + int((tree.strengths > threshold).sum()))
    return StartingPartition(
        tree.cut(n_clusters)[leaves], leaves, log_strengths, threshold, structureless
    )
