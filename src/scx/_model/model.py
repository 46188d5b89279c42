"""The fitted model: what both methods keep, and what each must be able to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from .._expression.components import Projection
from .._expression.matrix import Expression
from .._graph.neighbors import Neighbors
from .._sparse import as_csr
from .._taxonomy.levels import Taxonomy
from .explanations import Attributions, Baseline, CellMargin, CellsToExplain
from .fingerprints import fingerprints_of
from .genes import ModelGenes
from .sample import FitSample, SampleIndex

#: From a chunk of new cells and their neighbours in the sample, to a small row for each.
ChunkReader = Callable[[sparse.csr_matrix, Neighbors], np.ndarray]


@dataclass(frozen=True)
class Placement:
    leaves: np.ndarray
    neighbors: Neighbors
    strange: np.ndarray


@dataclass(frozen=True)
class Model(ABC):
    """In the methods, ``of_leaf`` gives each leaf's group in the labels at hand, or -1."""

    method: ClassVar[str]
    #: Whether scores come from a network, which reads the neighbours' genes and has gradients.
    has_network: ClassVar[bool] = False

    genes: ModelGenes
    projection: Projection
    sample: FitSample
    taxonomy: Taxonomy
    #: Of every fitted cell. None where an older format did not keep enough to tell.
    fingerprints: np.ndarray | None

    @property
    def context_width(self) -> int:
        """The number of inputs that a cell has besides its genes."""
        return 0

    def owns(self, embedding: np.ndarray) -> np.ndarray:
        """Which rows of an embedding this fit wrote."""
        if self.fingerprints is None:
            return np.ones(len(embedding), bool)
        return pd.Index(fingerprints_of(embedding)).isin(self.fingerprints)

    def place(
        self, expression: Expression, places: np.ndarray, rejection_rate: float, device: str | None
    ) -> Placement:
        """Place new cells, whose genes are those at ``places`` among the chosen."""
        projection, width = self.projection, len(self.genes.chosen)
        # Missing genes are taken at their mean, where they move a cell nowhere.
        filler = np.where(np.isin(np.arange(width), places), 0, projection.mean)
        shift, read = filler @ projection.loadings, self._chunk_reader(filler)
        index = SampleIndex.of(self.sample.uncorrected)

        def per_chunk(chunk: sparse.csr_matrix) -> tuple[np.ndarray, ...]:
            arrays = (chunk.data, places[chunk.indices], chunk.indptr)
            logged = as_csr(sparse.csr_matrix(arrays, (chunk.shape[0], width)))
            points = projection(logged) + shift
            near = index.nearest(points)
            detected = np.diff(logged.indptr)
            return points, near.indices, near.similarities, read(logged, near), detected

        points, indices, similarities, rows, detected = map(
            np.concatenate, zip(*expression.map(per_chunk), strict=True)
        )
        neighbors = Neighbors(indices, similarities)
        detected = detected / (1 - filler.sum() / projection.mean.sum())
        return Placement(
            self._choose_leaves(rows, points, neighbors, device),
            neighbors,
            self.sample.are_strange(neighbors, detected, index, rejection_rate),
        )

    @abstractmethod
    def margin(self, cell: CellsToExplain, of_leaf: np.ndarray, against: int | None) -> CellMargin:
        """One cell's lead over the group ``against``, or over its runner-up."""

    def attribute(
        self,
        cells: CellsToExplain,
        of_leaf: np.ndarray,
        against: int | None = None,
        baseline: Baseline = "mean",
        device: str | None = None,
    ) -> Attributions:
        """Integrated gradients of each cell's lead over one group, or over the others' mean."""
        raise ValueError(f"{self.method} has no network to take gradients of. Run scx.tl.igclaps.")

    @abstractmethod
    def _chunk_reader(self, filler: np.ndarray) -> ChunkReader:
        """The part of placing that reads genes. It runs on threads, or on Dask's workers."""

    @abstractmethod
    def _choose_leaves(
        self, rows: np.ndarray, points: np.ndarray, neighbors: Neighbors, device: str | None
    ) -> np.ndarray:
        """The rest of placing, from the ``rows`` that the chunk reader gave."""
