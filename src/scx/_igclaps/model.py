"""A fitted IGCLAPS model: the weights of its network, as plain arrays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._expression.matrix import Expression
from .._graph.neighbors import Neighbors
from .._model.explanations import Attributions, Baseline, CellMargin, CellsToExplain, runner_up
from .._model.model import Model
from .._model.sample import SampleIndex
from .._sparse import as_csr
from .first_layer import FirstLayer
from .heads import Head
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
    #: The sampled cells that each cell attends to. None if it attends to the fit's own graph.
    n_attended: int | None

    @property
    def has_attention_graph(self) -> bool:
        return self.n_attended is not None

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

    def margin(self, cell: CellsToExplain, of_leaf: np.ndarray, against: int | None) -> CellMargin:
        if against is None:
            head = Head(self.weights["cluster_head.weight"], self.weights["cluster_head.bias"])
            logits = head.group_logits(cell.embedding, of_leaf)[0]
            against = runner_up(logits, of_leaf[cell.leaves[0]])
        found = self.attribute(cell, of_leaf, against, device="cpu")
        own, neighbors = found.total([0], slice(1)), found.total([0], slice(1, None))
        other = {"baseline": (float(found.baseline_scores[0]), False)}
        return CellMargin(against, "logits", own, neighbors, other, found.baseline)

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

    def place(self, expression: Expression, present: np.ndarray, device: str | None) -> np.ndarray:
        projection, layer, context = self.projection, self.first_layer, self.sample_context
        widen, filler = self.genes.chosen_reader(present, projection.mean)
        shift, filled = filler @ projection.loadings, layer.of_genes(as_csr(filler[None]))
        index, count = SampleIndex.of(self.sample.uncorrected), self.n_attended

        # This part runs on threads or on Dask's workers, so it keeps clear of torch.
        def read(logged: sparse.csr_matrix) -> tuple[np.ndarray, ...]:
            logged = widen(logged)
            points = projection(logged) + shift
            near = index.nearest(points) if count is None else index.nearest_others(points, count)
            borrowed = layer.of_context(context[near.indices].mean(axis=1))
            return layer.of_genes(logged) + filled + borrowed, near.indices, near.similarities

        inputs, *neighbors = map(np.concatenate, zip(*expression.map(read), strict=True))
        edges = Neighbors(*neighbors).edges(len(self.sample))
        with self.network(device) as network:
            return network.embed(inputs, self.sample_inputs, edges)
