"""The training loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from .._progress import progress
from .losses import cluster_loss, contrastive_loss
from .masking import MaskedComponents, MaskedGenes
from .network import Network
from .recipe import IgclapsRecipe
from .sampling import Sampler, adaptive_positives, smooth

_WARM_UP_RATE = 0.02
_LARGEST_GRADIENT = 10


@dataclass
class Trainer:
    recipe: IgclapsRecipe
    first_layer: MaskedGenes | MaskedComponents
    network: Network
    sampler: Sampler
    start: Tensor | None
    #: Known labels. They are counted against for the history, and never reach a loss.
    truth: Tensor | None

    def train(self, score: Callable[[], float]) -> dict[str, np.ndarray]:
        """Return the history, by epoch. ``score`` gives the current agreement with ``truth``."""
        recipe = self.recipe
        parameters = [*self.first_layer.parameters(), *self.network.parameters()]
        n_cells = len(self.sampler.table)
        batch_size = min(recipe.batch_size_for(n_cells), n_cells)
        per_epoch = round(n_cells / batch_size)
        epochs = -(-recipe.steps // per_epoch) if recipe.epochs is None else recipe.epochs

        def optimizer_at(rate: float) -> torch.optim.Adam:
            return torch.optim.Adam(parameters, rate, weight_decay=recipe.weight_decay, fused=True)

        def descend(optimizer: torch.optim.Adam, loss: Tensor) -> None:
            if not recipe.accumulate_gradients:
                optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, _LARGEST_GRADIENT, foreach=True)
            optimizer.step()

        if self.start is not None:
            optimizer = optimizer_at(_WARM_UP_RATE)
            for cells in self._batches(recipe.warm_up_steps, batch_size):
                logits = self.network.cluster_head(self._encode(cells, 0))
                descend(optimizer, cross_entropy(logits, self.start[cells]))

        optimizer, sums, scores = optimizer_at(recipe.learning_rate), [], []
        for epoch in progress(range(epochs), "IGCLAPS"):
            if self.start is not None:
                # Slowing to a halt makes the labels depend less on the last batches.
                optimizer.param_groups[0]["lr"] = recipe.learning_rate * (1 - epoch / epochs)
            optimizer.zero_grad()
            records = []
            for cells in self._batches(per_epoch, batch_size):
                loss, record = self._loss(cells)
                descend(optimizer, loss)
                records.append(record)
            sums.append(torch.stack(records).mean(dim=0))
            if self.truth is not None:
                scores.append(score())
        return _history(torch.stack(sums).cpu().numpy() if sums else np.empty((0, 3)), scores)

    def _batches(self, count: int, size: int) -> Iterator[Tensor]:
        table = self.sampler.table
        if self.start is None:
            yield from torch.randperm(len(table), device=table.device).tensor_split(count)
            return
        # Small clusters are drawn more often, or most batches would miss them.
        sizes = one_hot(self.start, self.network.cluster_head.out_features).sum(dim=0)
        chances = sizes[self.start].rsqrt()
        for _ in range(count):
            yield torch.multinomial(chances, size)

    def _encode(self, cells: Tensor, view: int) -> Tensor:
        encoder, count = view % len(self.network.encoders), self.recipe.sampled_neighbors
        neighbors = self.sampler.neighbors(cells, count).flatten()
        inputs = self.first_layer(torch.cat([cells, neighbors]), encoder)
        sources = torch.arange(len(neighbors), device=cells.device)
        edges = torch.stack([sources, sources // count])
        return self.network.encoders[encoder](*inputs.tensor_split([len(cells)]), edges)

    def _loss(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        recipe, network = self.recipe, self.network
        hidden = torch.stack([self._encode(cells, view) for view in (0, 1)])
        logits = network.cluster_head(hidden)
        soft = logits.softmax(dim=2)

        if recipe.nearest_in_batch is None:
            adjacency = self.sampler.edges_within(cells)
        else:
            adjacency = self.sampler.nearest_within(cells, recipe.nearest_in_batch)
        positives = adjacency * recipe.neighbor_positives
        if recipe.adaptive_sampling:
            soft_labels = (
                logits.mean(dim=0)
                if recipe.sample_by_logits
                else smooth(soft.detach().mean(dim=0), adjacency)
            )
            positives = adaptive_positives(positives, soft_labels, recipe.positive_threshold)
        first, second = network.instance_head(hidden)
        instance = contrastive_loss(first, second, positives, recipe.temperature)

        loss, cluster = instance, torch.zeros_like(instance)
        if recipe.cluster_head:
            sizes = torch.ones_like(soft[0, 0])
            if self.start is not None:
                sizes = one_hot(self.start[cells], len(sizes)).sum(dim=0) + 0.1
            first, second = (smooth(y, adjacency) for y in soft) if recipe.smooth_clusters else soft
            cluster = cluster_loss(
                first,
                second,
                sizes / sizes.sum(),
                recipe.cluster_temperature,
                recipe.size_weight,
                recipe.size_floor,
            )
            loss = recipe.instance_weight * instance + (1 - recipe.instance_weight) * cluster

        record = [loss, instance, cluster]
        if self.truth is not None:
            known = self.truth[cells] >= 0
            same = self.truth[cells, None] == self.truth[cells]
            kept, dropped = (
                pairs * known * known[:, None] for pairs in (positives, adjacency - positives)
            )
            record += [(kept * same).sum(), kept.sum(), (dropped * ~same).sum(), dropped.sum()]
        return loss, torch.stack(record).detach()


def _history(sums: np.ndarray, scores: list[float]) -> dict[str, np.ndarray]:
    history = {"loss": sums[:, 0], "instance_loss": sums[:, 1], "cluster_loss": sums[:, 2]}
    if scores:
        with np.errstate(invalid="ignore"):
            predictive = {"ppv": sums[:, 3] / sums[:, 4], "npv": sums[:, 5] / sums[:, 6]}
        history |= {"ari": np.array(scores), **predictive}
    return history
