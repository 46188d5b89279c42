"""The training loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .._progress import progress
from .losses import cluster_loss, contrastive_loss
from .masking import MaskedGenes
from .network import Network
from .recipe import IgclapsRecipe
from .sampling import Sampler, agree, smooth

_LARGEST_GRADIENT = 10


class Pairs(NamedTuple):
    """A batch's candidate positives: the cells at their ends, and which of them were kept."""

    first: Tensor
    second: Tensor
    candidates: Tensor
    kept: Tensor

    def counts(self, truth: Tensor) -> list[Tensor]:
        """The kept pairs that share a type, all kept, the dropped that do not, and all dropped."""
        first, second = truth[self.first], truth[self.second]
        same, known = first == second, (first >= 0) & (second >= 0)
        kept, dropped = self.kept * known, (self.candidates - self.kept) * known
        return [(kept * same).sum(), kept.sum(), (dropped * ~same).sum(), dropped.sum()]


@dataclass
class Trainer:
    recipe: IgclapsRecipe
    first_layer: MaskedGenes
    network: Network
    sampler: Sampler

    def train(
        self, groups: np.ndarray | None, truth: np.ndarray | None, score: Callable[[], float]
    ) -> dict[str, np.ndarray]:
        """Return the history, by epoch.

        ``groups`` are the clusters that the head starts with, if any. The known labels in ``truth``
        are only for the history, and never reach a loss. ``score`` gives the ARI so far.
        """
        recipe, network = self.recipe, self.network
        per_epoch = round(len(self.sampler.table) / self._batch_size)
        epochs = -(-recipe.steps // per_epoch) if recipe.epochs is None else recipe.epochs
        parts = (self.first_layer, network.encoders, network.instance_head, network.cluster_head)
        optimizer = torch.optim.Adam(
            [{"params": part.parameters()} for part in parts],
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        parameters = [weights for part in parts for weights in part.parameters()]
        groups_on, truth_on = self._on_device(groups), self._on_device(truth)
        sums, scores = [], []
        for epoch in progress(range(epochs), "IGCLAPS"):
            optimizer.zero_grad()
            records = []
            for step, cells in enumerate(self._batches(per_epoch, groups), epoch * per_epoch):
                # Slowing to a halt makes the result depend less on the last batches.
                pace = min(1, 2 - 2 * step / (epochs * per_epoch)) if recipe.slow_down else 1
                for part, rate in zip(optimizer.param_groups, recipe.rates, strict=True):
                    part["lr"] = rate * pace
                losses, pairs = self.losses(cells, groups_on)
                if not recipe.accumulate_gradients:
                    optimizer.zero_grad()
                losses[0].backward()
                torch.nn.utils.clip_grad_norm_(parameters, _LARGEST_GRADIENT, foreach=True)
                optimizer.step()
                counts = [] if truth_on is None else pairs.counts(truth_on)
                records.append(torch.stack([*losses, *counts]).detach())
            sums.append(torch.stack(records).mean(dim=0))
            if truth is not None:
                scores.append(score())
        return _history(torch.stack(sums).cpu().numpy() if sums else np.empty((0, 3)), scores)

    def teach_head(self, leaves: np.ndarray) -> None:
        """Train the cluster head alone, to give masked views of each cell its leaf."""
        recipe, head, targets = self.recipe, self.network.cluster_head, self._on_device(leaves)
        assert targets is not None
        optimizer = torch.optim.Adam(head.parameters(), fused=True)
        for step, cells in enumerate(self._batches(recipe.head_steps, leaves)):
            optimizer.param_groups[0]["lr"] = recipe.head_rate * (1 - step / recipe.head_steps)
            with torch.no_grad():
                hidden = self._encode(cells, 0)
            optimizer.zero_grad()
            cross_entropy(head(hidden), targets[cells]).backward()
            optimizer.step()

    def losses(self, cells: Tensor, groups: Tensor | None) -> tuple[list[Tensor], Pairs]:
        """The whole loss of a batch, its instance and cluster parts, and the pairs behind them."""
        recipe, network, others = self.recipe, self.network, cells
        for _ in range(recipe.view_hops * recipe.neighbor_positives):
            others = self.sampler.neighbors(others, 1)[:, 0]
        hidden = torch.stack([self._encode(cells, 0), self._encode(others, 1)])
        logits, (first, second) = network.cluster_head(hidden), network.instance_head(hidden)
        soft = list(logits.softmax(dim=2))
        threshold = recipe.positive_threshold if recipe.adaptive_sampling else -2

        if recipe.view_hops:
            kept = agree(soft[0], soft[1], threshold).diagonal()
            pairs = Pairs(cells, others, torch.ones_like(kept), kept)
            instance = contrastive_loss(first, second, recipe.temperature, rows=kept)
        else:
            adjacency, means = self.sampler.edges_within(cells), logits.mean(dim=0)
            kept = adjacency * agree(means, means, threshold) * recipe.neighbor_positives
            pairs = Pairs(cells[:, None], cells, adjacency, kept)
            instance = contrastive_loss(first, second, recipe.temperature, positives=kept)
            soft = [smooth(view, adjacency) for view in soft]
        if not recipe.cluster_head:
            return [instance, instance, torch.zeros_like(instance)], pairs

        sizes = torch.ones_like(logits[0, 0])
        if groups is not None:
            sizes = (0.1 * sizes).index_add(0, groups[cells], torch.ones_like(first[:, 0]))
        cluster = cluster_loss(
            soft[0],
            soft[1],
            sizes / sizes.sum(),
            recipe.cluster_temperature,
            recipe.size_floor,
            one_way=recipe.one_way_clusters,
        )
        whole = recipe.instance_weight * instance + (1 - recipe.instance_weight) * cluster
        return [whole, instance, cluster], pairs

    @property
    def _batch_size(self) -> int:
        n_cells = len(self.sampler.table)
        return min(self.recipe.batch_size_for(n_cells), n_cells)

    def _on_device(self, labels: np.ndarray | None) -> Tensor | None:
        device = self.sampler.table.device
        return None if labels is None else torch.tensor(labels, dtype=torch.int64, device=device)

    def _batches(self, count: int, groups: np.ndarray | None) -> Iterator[Tensor]:
        table = self.sampler.table
        if groups is None:
            yield from torch.randperm(len(table), device=table.device).tensor_split(count)
            return
        # Small groups are drawn more often, or most batches would miss them.
        chances = torch.tensor(np.bincount(groups)[groups], device=table.device).rsqrt()
        for _ in range(count):
            yield torch.multinomial(chances, self._batch_size)

    def _encode(self, cells: Tensor, view: int) -> Tensor:
        encoder = view % len(self.network.encoders)
        neighbors = self.sampler.neighbors(cells, self.recipe.sampled_neighbors)
        inputs = self.first_layer(torch.cat([cells, neighbors.flatten()]), encoder)
        own, theirs = inputs.split([len(cells), neighbors.numel()])
        return self.network.encoder(encoder).of_stars(own, theirs.unflatten(0, neighbors.shape))


def _history(sums: np.ndarray, scores: list[float]) -> dict[str, np.ndarray]:
    history = {"loss": sums[:, 0], "instance_loss": sums[:, 1], "cluster_loss": sums[:, 2]}
    if scores:
        with np.errstate(invalid="ignore"):
            predictive = {"ppv": sums[:, 3] / sums[:, 4], "npv": sums[:, 5] / sums[:, 6]}
        history |= {"ari": np.array(scores), **predictive}
    return history
