"""Mini-batches, their neighbours, and adaptive positive sampling. Nothing leaves the device."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize


class Sampler:
    def __init__(self, graph: sparse.csr_matrix, device: torch.device) -> None:
        n, degrees = graph.shape[0], np.diff(graph.indptr)
        # A row per cell, padded with the cell itself.
        table = np.repeat(np.arange(n)[:, None], max(degrees.max(), 1), axis=1)
        table[np.arange(table.shape[1]) < degrees[:, None]] = graph.indices
        self.table = torch.from_numpy(table).to(device)
        self.degrees = torch.from_numpy(degrees).to(device)

    def neighbors(self, cells: Tensor, count: int) -> Tensor:
        """``count`` neighbours of each cell, drawn with replacement."""
        draws = torch.rand(len(cells), count, device=cells.device) * self.degrees[cells, None]
        return self.table[cells[:, None], draws.long()]

    def edges_within(self, cells: Tensor) -> Tensor:
        """The graph's adjacency among ``cells``."""
        size = len(cells)
        position = torch.full_like(self.table[:, 0], size)
        position[cells] = torch.arange(size, device=cells.device)
        adjacency = torch.zeros(size, size + 1, device=cells.device)
        return adjacency.scatter_(1, position[self.table[cells]], 1)[:, :size].fill_diagonal_(0)


def smooth(values: Tensor, adjacency: Tensor) -> Tensor:
    """Each cell's mean over itself and its neighbours."""
    return (values + adjacency @ values) / (1 + adjacency.sum(dim=1, keepdim=True))


def agree(first: Tensor, second: Tensor, threshold: float) -> Tensor:
    """1 for each two rows whose soft labels have a cosine of ``threshold`` or more, or else 0."""
    return (normalize(first.detach()) @ normalize(second.detach()).T >= threshold).to(first.dtype)
