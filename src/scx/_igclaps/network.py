"""The graph transformer and its two heads: everything after the linear first layer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import elu
from torch_geometric.nn import TransformerConv

from .._progress import progress
from .._threads import blocks, thread_map
from .recipe import Architecture

_EDGES_PER_BLOCK = 16_384


class GraphTransformer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        width = shape.width
        self.attention = TransformerConv(
            (width, width), shape.head_width, shape.heads, dropout=shape.attention_dropout
        )
        self.output = nn.Linear(shape.heads * shape.head_width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ELU(), nn.Linear(2 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, cells: Tensor, neighbors: Tensor, edges: Tensor) -> Tensor:
        """``edges`` holds rows of ``neighbors`` above the rows of ``cells`` that attend to them."""
        return self._after_attention(cells, self.attention((neighbors, cells), edges))

    def of_stars(self, stars: Tensor, present: Tensor) -> Tensor:
        """The same in evaluation mode, for rows that hold a cell and then its ``present`` nodes.

        Folding the key and value maps into the query and the sum spares a product per edge.
        """
        layer, cells = self.attention, stars[:, 0]
        shape = (layer.heads, layer.out_channels)
        keys, values = (lin.weight.unflatten(0, shape) for lin in (layer.lin_key, layer.lin_value))
        queries = layer.lin_query(cells).unflatten(1, shape) / layer.out_channels**0.5
        scores = torch.einsum("bhc,hcd->bhd", queries, keys) @ stars.mT
        shares = (scores - 1e9 * ~present[:, None]).softmax(dim=2)
        mixed = torch.einsum("bhd,hcd->bhc", shares @ stars, values).flatten(1)
        attended = (mixed + layer.lin_value.bias) * present.any(dim=1, keepdim=True)
        return self._after_attention(cells, attended + layer.lin_skip(cells))

    def _after_attention(self, cells: Tensor, attended: Tensor) -> Tensor:
        hidden = self.first_norm(cells + self.output(elu(attended)))
        return self.second_norm(hidden + self.feed_forward(hidden))


class Network(nn.Module):
    """Inputs are cells by encoders by width."""

    def __init__(self, shape: Architecture, n_clusters: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(GraphTransformer(shape) for _ in range(shape.n_encoders))
        self.instance_head = nn.Linear(shape.width, shape.instance_width)
        self.cluster_head = nn.Linear(shape.width, n_clusters)

    @classmethod
    def load(
        cls, shape: Architecture, weights: dict[str, np.ndarray], device: torch.device
    ) -> Network:
        network = cls(shape, len(weights["cluster_head.bias"]))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network.to(device).eval().requires_grad_(False)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def forward(self, cells: Tensor, neighbors: Tensor, edges: Tensor) -> Tensor:
        """The embedding h, averaged over the encoders."""
        views = [
            encoder(cells[:, view], neighbors[:, view], edges)
            for view, encoder in enumerate(self.encoders)
        ]
        return torch.stack(views).mean(dim=0)

    def of_stars(self, stars: Tensor, present: Tensor) -> Tensor:
        """The same, for rows that hold a cell and then its ``present`` nodes."""
        encoders = cast("Iterable[GraphTransformer]", self.encoders)
        pairs = zip(encoders, stars.unbind(dim=2), strict=True)
        return torch.stack([encoder.of_stars(view, present) for encoder, view in pairs]).mean(dim=0)

    def embed(
        self, cells: np.ndarray, neighbors: np.ndarray, graph: sparse.csr_matrix
    ) -> np.ndarray:
        """Unmasked, with every edge of the cells-by-neighbours ``graph``."""
        device, training = self.cluster_head.weight.device, self.training

        @torch.no_grad()
        def of_block(rows: slice) -> np.ndarray:
            block = graph[rows].tocoo()
            used, local = np.unique(block.col, return_inverse=True)
            arrays = (cells[rows], neighbors[used], np.stack([local, block.row.astype(np.int64)]))
            return self(*(torch.from_numpy(array).to(device) for array in arrays)).numpy(force=True)

        n_cells = graph.shape[0]
        parts = blocks(n_cells, max(1, _EDGES_PER_BLOCK * n_cells // max(graph.nnz, n_cells)))
        self.eval()
        embedding = np.vstack(
            list(progress(thread_map(of_block, parts), "embedding cells", len(parts)))
        )
        self.train(training)
        return embedding
