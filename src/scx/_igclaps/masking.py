"""The first layer during training: masked views of the cells."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba import njit
from scipy import sparse
from torch import Tensor, nn

from .._products import product, transposed_product
from .._sparse import as_csr, from_arrays
from .first_layer import FirstLayer
from .gene_weights import FreeWeights, ScaledLoadings

# A mask is a window on one long random sequence, which spares a random number for every value.
_WINDOWS = 2**16
# With a centre, each mask costs a dense product, so the cells of a view share this many.
_SHARED_MASKS = 16


class MaskedGenes(nn.Module):
    """On dense values. No shape depends on a mask, so a GPU never waits.

    A masked value becomes the gene's ``centre``, or zero, and the others move further from it.
    """

    values: Tensor
    context: Tensor
    centre: Tensor | None
    sequence: Tensor

    def __init__(
        self,
        values: sparse.csr_matrix,
        context: np.ndarray,
        centre: np.ndarray | None,
        weights: FreeWeights | ScaledLoadings,
        mask_rate: float,
    ) -> None:
        super().__init__()
        self.weights, self.n_genes = weights, values.shape[1]
        self._hold(values)
        self.register_buffer("context", torch.tensor(context))
        self.register_buffer("centre", None if centre is None else torch.tensor(centre))
        is_kept = torch.rand(_WINDOWS + self.n_genes) >= mask_rate
        self.register_buffer("sequence", is_kept / (1 - mask_rate))

    def forward(self, cells: Tensor, encoder: int) -> Tensor:
        genes, context, bias = self.weights(encoder)
        n_cells, device = len(self.context), cells.device
        if self.centre is None:
            windows = torch.randint(_WINDOWS, (n_cells,), device=device)
        else:
            shared = torch.randint(_WINDOWS, (_SHARED_MASKS,), device=device)
            places = torch.randint(_SHARED_MASKS, (n_cells,), device=device)
            windows, centres = shared[places], (self._masks(shared) * self.centre) @ genes
            bias = bias - centres.index_select(0, places[cells])
        unmasked = torch.addmm(bias, self.context.index_select(0, cells), context)
        return self._product(cells, windows, genes) + unmasked

    def export(self, n_encoders: int) -> FirstLayer:
        each = zip(*map(self.weights, range(n_encoders)), strict=True)
        genes, context, bias = (torch.stack(parts, dim=-2).numpy(force=True) for parts in each)
        if self.centre is not None:
            bias = bias - np.tensordot(self.centre.numpy(force=True), genes, 1)
        return FirstLayer(genes, context, bias)

    def _masks(self, windows: Tensor) -> Tensor:
        return self.sequence.unfold(0, self.n_genes, 1)[windows]

    def _hold(self, values: sparse.csr_matrix) -> None:
        self.register_buffer("values", torch.tensor(values.toarray()))

    def _product(self, cells: Tensor, windows: Tensor, genes: Tensor) -> Tensor:
        return (self.values[cells] * self._masks(windows[cells])) @ genes


class MaskedSparseGenes(MaskedGenes):
    """The same for a CPU, where only the non-zero values that a mask keeps are multiplied."""

    def _hold(self, values: sparse.csr_matrix) -> None:
        self.rows = as_csr(values)

    def _product(self, cells: Tensor, windows: Tensor, genes: Tensor) -> Tensor:
        cells, back = cells.unique(return_inverse=True)
        rows, tensors = self.rows, (cells, windows, self.sequence)
        arrays = rows.indptr, rows.indices, rows.data, *(tensor.numpy() for tensor in tensors)
        values, kept, ends = _masked_rows(*arrays)
        masked = from_arrays(values, kept, ends, self.n_genes)
        return _SparseProduct.apply(masked, genes).index_select(0, back)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: sparse.csr_matrix, weights: Tensor) -> Tensor:
        context.rows = rows
        return torch.from_numpy(product(rows, weights.numpy(force=True)))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(transposed_product(context.rows, gradients[0].numpy()))


@njit(cache=True, nogil=True)
def _masked_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cells: np.ndarray,
    windows: np.ndarray,
    sequence: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    most = (indptr[cells + 1] - indptr[cells]).sum()
    values, genes = np.empty(most, np.float32), np.empty(most, np.int32)
    ends, count = np.zeros(len(cells) + 1, np.int32), np.uint64(0)
    for row, cell in enumerate(cells):
        mask = sequence[windows[cell] :]
        # Every entry is written and only the kept ones are counted: a branch would be a coin toss.
        for entry in range(np.uint32(indptr[cell]), np.uint32(indptr[cell + 1])):
            factor = mask[np.uint32(indices[entry])]
            values[count], genes[count] = data[entry] * factor, indices[entry]
            count += np.uint64(factor > 0)
        ends[row + 1] = count
    return values[:count], genes[:count], ends
