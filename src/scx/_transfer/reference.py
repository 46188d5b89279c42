"""A reference: the genes, the embedding and the profiles that labels are learned from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._embedding.cells import FitData, embed_cells
from .._embedding.recipe import EmbeddingRecipe
from .._embedding.sampling import balanced_sample
from .._expression.components import Projection
from .._expression.matrix import Expression
from .._model.genes import ModelGenes
from .._sparse import as_csr
from .profiles import Profiles


@dataclass(frozen=True)
class Reference:
    genes: ModelGenes
    projection: Projection
    profiles: Profiles

    @classmethod
    def train(
        cls, expression: Expression, names: np.ndarray, candidates: np.ndarray, types: np.ndarray
    ) -> Reference:
        """From labelled cells. Of a large reference, a sample that keeps the small types whole."""
        recipe = EmbeddingRecipe()
        some = balanced_sample(types, recipe.sample_size)
        expression = expression.of_cells(some)
        cells = embed_cells(FitData(expression, candidates), recipe, 0)
        genes = ModelGenes.of(cells, names, None)
        known = expression.of_genes(cells.detected_genes)
        profiles = Profiles.of(cells, genes, known, types[some][cells.sample], np.bincount(types))
        return cls(genes, cells.projection, profiles)

    def embed(self, expression: Expression, present: np.ndarray) -> np.ndarray:
        """The components of cells that have the ``present`` genes."""
        return np.vstack(list(expression.map(self.genes.projector(self.projection, present))))

    def centres(self) -> np.ndarray:
        """Each group's mean in the components."""
        means = np.tile(self.projection.mean, (len(self.profiles.means), 1))
        means[:, self.genes.chosen.searchsorted(self.profiles.varying)] = self.profiles.means
        return self.projection(as_csr(means))
