"""The graph transformer and its two heads: everything after the linear first layer."""

from __future__ import annotations

from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import dropout, elu
from torch_geometric.nn import TransformerConv

from .._progress import progress
from .._threads import blocks
from .heads import Head
from .recipe import Architecture
from .runtime import map_on

_EDGES_PER_BLOCK = 16_384
_SHRUNK = 4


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

    def of_stars(self, cells: Tensor, neighbors: Tensor, present: Tensor | None = None) -> Tensor:
        """The same, where each cell has a row of ``neighbors``, or of those ``present``.

        Folding the key and value maps into the query and the sum spares a product per edge.
        """
        layer = self.attention
        shape = (layer.heads, layer.out_channels)
        keys, values = (lin.weight.unflatten(0, shape) for lin in (layer.lin_key, layer.lin_value))
        queries = layer.lin_query(cells).unflatten(1, shape) / layer.out_channels**0.5
        scores = torch.einsum("bhc,hcd->bhd", queries, keys) @ neighbors.mT
        if present is None:
            shares = scores.softmax(dim=2)
        else:
            shares = (scores - 1e9 * ~present[:, None]).softmax(dim=2) * present[:, None]
        shares = dropout(shares, layer.dropout, self.training)
        mixed = torch.einsum("bhd,hcd->bhc", shares @ neighbors, values)
        mixed = mixed + shares.sum(dim=2, keepdim=True) * layer.lin_value.bias.unflatten(0, shape)
        return self._after_attention(cells, mixed.flatten(1) + layer.lin_skip(cells))

    @torch.no_grad()
    def start_as_average(self) -> None:
        """Make the output the sum of a cell and the mean of its neighbours, or nearly so.

        Training then chooses whom a cell attends to and how much of each passes, but not which
        axes pass. It would filter out that of a rare type, which is noise in all other cells.
        """
        layer = self.attention
        passing = (layer.lin_skip, layer.lin_value, self.output)
        for part in (*passing, layer.lin_key, self.feed_forward[-1]):
            for weights in part.parameters():
                weights.zero_().requires_grad_(part not in passing)
        for part in (layer.lin_skip, layer.lin_value):
            part.weight.requires_grad_(True).register_hook(_alike_on_all_axes)
        # Small values pass through the ELU almost unchanged.
        layer.lin_value.weight.fill_diagonal_(1 / _SHRUNK)
        self.output.weight.fill_diagonal_(_SHRUNK)

    def _after_attention(self, cells: Tensor, attended: Tensor) -> Tensor:
        hidden = self.first_norm(cells + self.output(elu(attended)))
        return self.second_norm(hidden + self.feed_forward(hidden))


def _alike_on_all_axes(gradient: Tensor) -> Tensor:
    return gradient.diagonal().mean().expand(len(gradient)).diag()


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

    @property
    def head(self) -> Head:
        """The cluster head. A new one may have another number of outputs."""
        layer = self.cluster_head
        return Head(layer.weight.numpy(force=True), layer.bias.numpy(force=True))

    @head.setter
    def head(self, head: Head) -> None:
        n_outputs, width = head.weight.shape
        layer = nn.Linear(width, n_outputs, device=self.cluster_head.weight.device)
        layer.load_state_dict({name: torch.tensor(array) for name, array in vars(head).items()})
        self.cluster_head = layer

    def encoder(self, view: int) -> GraphTransformer:
        return cast("GraphTransformer", self.encoders[view])

    def start_as_average(self) -> None:
        for view in range(len(self.encoders)):
            self.encoder(view).start_as_average()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def forward(self, cells: Tensor, neighbors: Tensor, edges: Tensor) -> Tensor:
        """The embedding h, averaged over the encoders."""
        views = [
            encoder(cells[:, view], neighbors[:, view], edges)
            for view, encoder in enumerate(self.encoders)
        ]
        return torch.stack(views).mean(dim=0)

    def of_stars(self, cells: Tensor, neighbors: Tensor, present: Tensor | None = None) -> Tensor:
        """The same, where each cell has a row of ``neighbors``, or of those ``present``."""
        if len(self.encoders) == 1:
            # Taking a part, even the only one, would copy the gradient of the largest tensor.
            return self.encoder(0).of_stars(cells.squeeze(1), neighbors.squeeze(2), present)
        views = [
            self.encoder(view).of_stars(cells[:, view], neighbors[:, :, view], present)
            for view in range(len(self.encoders))
        ]
        return torch.stack(views).mean(dim=0)

    def embed(
        self, cells: np.ndarray, neighbors: np.ndarray, graph: sparse.csr_matrix
    ) -> np.ndarray:
        """Unmasked, with every edge of the cells-by-neighbours ``graph``."""
        device, training = self.cluster_head.weight.device, self.training
        is_regular = np.ptp(np.diff(graph.indptr)) == 0

        @torch.no_grad()
        def of_block(rows: slice) -> np.ndarray:
            block = graph[rows].tocoo()
            if is_regular:
                nodes = neighbors[block.col.reshape(block.shape[0], -1)]
                arrays, apply = [cells[rows], nodes], self.of_stars
            else:
                used, local = np.unique(block.col, return_inverse=True)
                edges = np.stack([local, block.row.astype(np.int64)])
                arrays, apply = [cells[rows], neighbors[used], edges], self
            return apply(*(torch.from_numpy(a).to(device) for a in arrays)).numpy(force=True)

        n_cells = graph.shape[0]
        parts = blocks(n_cells, max(1, _EDGES_PER_BLOCK * n_cells // max(graph.nnz, n_cells)))
        self.eval()
        embedding = np.vstack(
            list(progress(map_on(device, of_block, parts), "embedding cells", len(parts)))
        )
        self.train(training)
        return embedding
