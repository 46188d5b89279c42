"""A fitted IGCLAPS model: the weights of its network, as plain arrays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from .._graph.neighbors import Neighbors
from .._model.explanations import Attributions, Baseline, CellMargin, CellsToExplain, runner_up
from .._model.model import ChunkReader, Model
from .._sparse import as_csr
from .first_layer import FirstLayer
from .recipe import Architecture

if TYPE_CHECKING:
    from .network import Network


@dataclass(frozen=True)
class IgclapsModel(Model):
    method = "igclaps"
    has_network = True

    architecture: Architecture
    first_layer: FirstLayer
    weights: dict[str, np.ndarray]
    #: For the sample: the first layer's output, and its input besides the genes.
    sample_inputs: np.ndarray
    sample_context: np.ndarray

    @property
    def context_width(self) -> int:
        return len(self.first_layer.context_weights)

    @contextmanager
    def network(self, device: str | None) -> Iterator[Network]:
        from .network import Network
        from .runtime import resolve_device, torch_session

        on_device = resolve_device(device)
        with torch_session(on_device):
            yield Network.load(self.architecture, self.weights, on_device)

    def logits(self, embedding: np.ndarray, of_leaf: np.ndarray) -> np.ndarray:
        """Cells by groups. A group's logit is the log-sum-exp of its leaves'."""
        weight, bias = self.weights["cluster_head.weight"], self.weights["cluster_head.bias"]
        logits, groups = embedding @ weight.T + bias, range(of_leaf.max() + 1)
        return np.stack([logsumexp(logits[:, of_leaf == g], axis=1) for g in groups], axis=1)

    def margin(self, cell: CellsToExplain, of_leaf: np.ndarray, against: int | None) -> CellMargin:
        if against is None:
            against = runner_up(self.logits(cell.embedding, of_leaf)[0], of_leaf[cell.leaves[0]])
        found = self.attribute(cell, of_leaf, against, device="cpu")
        own, neighbors = found.total([0], slice(1)), found.total([0], slice(1, None))
        other = {"baseline": (float(found.baseline_scores[0]), False)}
        return CellMargin(against, "logits", own, neighbors, other)

    def attribute(
        self,
        cells: CellsToExplain,
        of_leaf: np.ndarray,
        against: int | None = None,
        baseline: Baseline = "mean",
        device: str | None = None,
    ) -> Attributions:
        from .attribution import Contrast, path_gradients

        layer, origin = self.first_layer, self.projection.mean * np.float32(baseline == "mean")
        fixed = layer.of_context(cells.context)
        inputs, baselines = (
            layer.of_genes(x) + fixed for x in (cells.logged, as_csr(origin[None]))
        )
        contrast = Contrast.of(of_leaf, of_leaf[cells.leaves], against)
        with self.network(device) as network:
            path = path_gradients(network, cells.nodes, inputs, baselines, contrast)
        return Attributions(
            cells=cells,
            gradients=path.gradients.reshape(*cells.nodes.shape, -1),
            gene_weights=layer.gene_weights.reshape(len(origin), -1),
            baseline=origin,
            baseline_scores=path.baseline_scores,
        )

    def _chunk_reader(self, filler: np.ndarray) -> ChunkReader:
        layer, context = self.first_layer, self.sample_context
        filled = layer.of_genes(as_csr(filler[None]))
        return lambda logged, near: (
            layer.of_genes(logged) + filled + layer.of_context(context[near.indices].mean(axis=1))
        )

    def _choose_leaves(
        self, rows: np.ndarray, points: np.ndarray, neighbors: Neighbors, device: str | None
    ) -> np.ndarray:
        with self.network(device) as network:
            embedding = network.embed(rows, self.sample_inputs, neighbors.edges(len(self.sample)))
        return self.logits(embedding, np.arange(self.taxonomy.n_leaves)).argmax(axis=1)
