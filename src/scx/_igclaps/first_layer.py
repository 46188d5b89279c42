"""The linear map from genes to the network's input, as plain arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._expression.matrix import Expression
from .._products import product


@dataclass(frozen=True)
class FirstLayer:
    """The last two axes are encoders and width.

    A cell's context is unmasked input that is not its genes: its batch correction, or its
    place on the graph's Laplacian eigenvectors.
    """

    gene_weights: np.ndarray
    context_weights: np.ndarray
    bias: np.ndarray

    def of_genes(self, values: sparse.csr_matrix) -> np.ndarray:
        flat = product(values, self.gene_weights.reshape(len(self.gene_weights), -1))
        return flat.reshape(-1, *self.bias.shape)

    def of_context(self, context: np.ndarray) -> np.ndarray:
        return np.tensordot(context, self.context_weights, 1).astype(np.float32) + self.bias

    def __call__(self, expression: Expression, context: np.ndarray) -> np.ndarray:
        return np.concatenate(list(expression.map(self.of_genes))) + self.of_context(context)
