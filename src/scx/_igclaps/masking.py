"""The first layer during training: two masked views of each cell."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag

from .._expression.components import Projection
from .._sparse import product, with_values
from .first_layer import FirstLayer
from .recipe import Architecture

_MASKS = 8


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().cpu().numpy())


class MaskedGenes(nn.Module):
    """Learned gene weights, on dense values. No shape depends on a mask, so a GPU never waits."""

    values: Tensor
    context: Tensor

    def __init__(
        self, values: sparse.csr_matrix, context: np.ndarray, shape: Architecture, mask_rate: float
    ) -> None:
        super().__init__()
        self.mask_rate = mask_rate
        self._hold(values)
        self.register_buffer("context", torch.tensor(context))

        def weights(inputs: int) -> nn.Parameter:
            uniform = 2 * torch.rand(shape.n_encoders, inputs, shape.width) - 1
            return nn.Parameter(uniform / max(inputs, 1) ** 0.5)

        self.gene_weights = weights(values.shape[1])
        self.context_weights = weights(context.shape[1])
        self.bias = nn.Parameter(torch.zeros(shape.n_encoders, shape.width))

    def _hold(self, values: sparse.csr_matrix) -> None:
        self.register_buffer("values", torch.tensor(values.toarray()))

    def forward(self, cells: Tensor, encoder: int) -> Tensor:
        mapped = dropout(self.values, self.mask_rate) @ self.gene_weights[encoder]
        return self._with_context(mapped, self.context, encoder).index_select(0, cells)

    def _with_context(self, mapped: Tensor, context: Tensor, encoder: int) -> Tensor:
        return mapped + context @ self.context_weights[encoder] + self.bias[encoder]

    def export(self) -> FirstLayer:
        genes, context = (w.transpose(0, 1) for w in (self.gene_weights, self.context_weights))
        return FirstLayer(_array(genes), _array(context), _array(self.bias))


class MaskedSparseGenes(MaskedGenes):
    """The same for a CPU. Masking a zero changes nothing, so only non-zero values are read."""

    indptr: Tensor
    genes: Tensor

    def _hold(self, values: sparse.csr_matrix) -> None:
        self.register_buffer("indptr", torch.tensor(values.indptr, dtype=torch.int64))
        self.register_buffer("genes", torch.tensor(values.indices, dtype=torch.int64))
        self.register_buffer("values", torch.tensor(values.data / np.float32(1 - self.mask_rate)))

    def forward(self, cells: Tensor, encoder: int) -> Tensor:
        cells, back = cells.unique(return_inverse=True)
        starts = self.indptr[cells]
        lengths = self.indptr[cells + 1] - starts
        offsets = lengths.cumsum(0) - lengths
        shifts = (starts - offsets).repeat_interleave(lengths)
        kept = (torch.rand(len(shifts), device=cells.device) < 1 - self.mask_rate).nonzero()[:, 0]
        entries = kept + shifts[kept]
        mapped = embedding_bag(
            self.genes[entries],
            self.gene_weights[encoder],
            torch.searchsorted(kept, offsets),
            mode="sum",
            per_sample_weights=self.values[entries],
        )
        return self._with_context(mapped, self.context[cells], encoder).index_select(0, back)


class MaskedComponents(nn.Module):
    """A learned map after a fixed projection, which lets the masks be applied once, in advance."""

    bank: Tensor

    def __init__(
        self,
        values: sparse.csr_matrix,
        context: np.ndarray,
        projection: Projection,
        shape: Architecture,
        mask_rate: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        whole = projection(values) + (context if context.size else 0)
        self.projection, self.has_context = projection, bool(context.size)
        self.scale = 1 / max(float(np.sqrt(np.mean(whole**2))), 1e-12)
        keep, bank = 1 - mask_rate, []
        for _ in range(_MASKS):
            change = (rng.random(values.nnz, np.float32) < keep) / np.float32(keep) - 1
            bank.append(
                whole + product(with_values(values, values.data * change), projection.loadings)
            )
        self.register_buffer("bank", torch.tensor(np.stack(bank, axis=1) * self.scale).float())
        self.maps = nn.ModuleList(
            nn.Linear(whole.shape[1], shape.width) for _ in range(shape.n_encoders)
        )

    def forward(self, cells: Tensor, encoder: int) -> Tensor:
        rows = cells * _MASKS + torch.randint_like(cells, _MASKS)
        return self.maps[encoder](self.bank.flatten(0, 1).index_select(0, rows))

    def export(self) -> FirstLayer:
        state = {name: _array(tensor) for name, tensor in self.maps.state_dict().items()}
        encoders = range(len(self.maps))
        maps = np.stack([state[f"{e}.weight"].T for e in encoders], axis=1) * np.float32(self.scale)
        genes = np.tensordot(self.projection.loadings, maps, 1)
        bias = np.stack([state[f"{e}.bias"] for e in encoders])
        bias -= np.tensordot(self.projection.mean, genes, 1)
        bias += np.tensordot(self.projection.origin, maps, 1)
        return FirstLayer(genes, maps if self.has_context else maps[:0], bias)
