"""The two ways to learn the first layer. Each gives one encoder's weights when called."""

from __future__ import annotations

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn

from .._embedding.cells import EmbeddedCells
from .recipe import Architecture

#: For the genes, for the context, and the bias.
Weights = tuple[Tensor, Tensor, Tensor]


class FreeWeights(nn.Module):
    """Every weight is learned, from a random start."""

    def __init__(self, n_genes: int, n_context: int, shape: Architecture) -> None:
        super().__init__()

        def uniform(inputs: int) -> nn.ParameterList:
            values = 2 * torch.rand(shape.n_encoders, inputs, shape.width) - 1
            return nn.ParameterList(part / max(inputs, 1) ** 0.5 for part in values)

        self.genes, self.context = uniform(n_genes), uniform(n_context)
        self.bias = nn.ParameterList(torch.zeros(shape.width) for _ in range(shape.n_encoders))

    def forward(self, encoder: int) -> Weights:
        return self.genes[encoder], self.context[encoder], self.bias[encoder]


class ScaledLoadings(nn.Module):
    """The genes' loadings on the components, each gene's times a learned factor.

    Free weights outnumber the cells, and learn their noise.
    """

    loadings: Tensor
    context: Tensor
    #: Components by genes: the change in the genes that a batch correction stands for.
    patterns: Tensor
    bias: Tensor

    def __init__(self, cells: EmbeddedCells, shape: Architecture) -> None:
        super().__init__()
        points, projection = cells.components[cells.sample], cells.projection
        # Orthonormal rows that sum to zero, so that a layer norm leaves the cosines as they are.
        basis = dct(np.eye(shape.width), axis=0, norm="ortho")[1 : points.shape[1] + 1]
        basis /= max(np.sqrt(np.mean((points @ basis) ** 2)), 1e-12)
        patterns = np.empty((0, len(cells.weights)))
        if cells.offsets is not None:
            weights = np.maximum(cells.weights, 1e-9)
            patterns = np.linalg.pinv(projection.loadings / weights[:, None], 1e-3) / weights
        for name, array in {
            "loadings": projection.loadings @ basis,
            "context": basis[: len(patterns)],
            "patterns": patterns,
            "bias": projection.origin @ basis,
        }.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))
        self.log_factors = nn.Parameter(torch.zeros(len(projection.loadings), 1))

    def forward(self, encoder: int) -> Weights:
        genes = self.loadings * self.log_factors.exp()
        # The correction follows the factors, or they would bring the batches back.
        return genes, self.context + self.patterns @ (genes - self.loadings), self.bias
