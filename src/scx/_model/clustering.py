"""A finished fit, from which the model and the results for each cell are taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from .._embedding.cells import EmbeddedCells, FitData
from .._taxonomy.confidence import label_confidence
from .._taxonomy.levels import Taxonomy
from .._transfer.profiles import Profiles
from .fingerprints import fingerprints_of
from .genes import ModelGenes
from .model import Model
from .sample import FitSample


class Settings(Protocol):
    """A method's resolved options, as a dataclass. They are stored, so that a fit can repeat."""

    def fit(
        self, data: FitData, n_clusters: int | None, resolution: float | None, seed: int
    ) -> Clustering: ...


@dataclass(frozen=True)
class Relinked:
    """What a network adds when the fit's graph is built on its output."""

    #: At their places in the learned embedding.
    cells: EmbeddedCells
    #: Cells by sampled cells: the neighbours that the network read.
    attention: sparse.csr_matrix


@dataclass(frozen=True)
class Clustering:
    """Whatever the labels do not need is worked out on demand, which keeps refits quick."""

    cells: EmbeddedCells
    leaves: np.ndarray
    taxonomy: Taxonomy
    embedding: np.ndarray
    #: The sample's clusters before the method ran, unless it started at random.
    start: np.ndarray | None
    #: The method's kind of model, with its own fields filled in.
    make_model: Callable[..., Model]
    #: Tables for the user, which go beside the model.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    #: Each cell's inputs besides its genes.
    context: np.ndarray | None = None
    relinked: Relinked | None = None

    @property
    def linked(self) -> EmbeddedCells:
        """The points that the fit's graph is built on."""
        return self.cells if self.relinked is None else self.relinked.cells

    @property
    def labels(self) -> np.ndarray:
        return self.taxonomy.leaf_clusters[self.leaves]

    @property
    def structureless(self) -> bool:
        return self.taxonomy.threshold is not None and self.taxonomy.n_clusters == 1

    def confidence_of(self, labels: np.ndarray) -> np.ndarray:
        return label_confidence(self.linked.graph.connectivities, self.linked.components, labels)

    def model(
        self, columns: np.ndarray, gene_names: np.ndarray, candidates: np.ndarray | None
    ) -> Model:
        """The arguments describe all the genes that were read: ``columns`` are the matrix's."""
        cells, sample = self.cells, self.cells.sample
        genes = ModelGenes.of(cells, gene_names, candidates)
        in_all_genes = replace(cells.expression, columns=columns[cells.detected_genes])
        sizes = np.bincount(self.leaves, minlength=self.taxonomy.n_leaves)
        return self.make_model(
            genes=genes,
            projection=replace(
                cells.projection, loadings=cells.projection.loadings.astype(np.float32)
            ),
            sample=FitSample(
                components=cells.components[sample],
                offsets=None if cells.offsets is None else cells.offsets[sample],
                detected=np.diff(cells.sample_logged.indptr),
                leaves=self.leaves[sample].astype(np.int32),
                start=None if self.start is None else self.start.astype(np.int32),
            ),
            taxonomy=self.taxonomy,
            fingerprints=fingerprints_of(self.embedding),
            profiles=Profiles.of(cells, genes, in_all_genes, self.leaves[sample], sizes),
        )
