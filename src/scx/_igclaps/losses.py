"""The instance and cluster losses."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize


def contrastive_loss(
    first: Tensor,
    second: Tensor,
    temperature: float,
    *,
    positives: Tensor | None = None,
    rows: Tensor | None = None,
) -> Tensor:
    """Rows are drawn to their twin in the other view and to their ``positives`` in both.

    A row's similarity to itself is left out of the denominator. Only the ``rows`` marked 1 count.
    """
    first, second = normalize(first), normalize(second)
    across = torch.exp((first / temperature) @ second.T)
    losses = first.new_zeros(())
    for view, to_other in ((first, across), (second, across.T)):
        both = torch.exp((view / temperature) @ view.T) + to_other
        attracted = torch.exp((first * second).sum(dim=1) / temperature)
        if positives is not None:
            attracted = attracted + (both * positives).sum(dim=1)
        itself = torch.exp(view.square().sum(dim=1) / temperature)
        losses = losses - torch.log(attracted / (both.sum(dim=1) - itself)) / 2
    return losses.mean() if rows is None else losses @ rows / rows.sum().clamp_min(1)


def one_way_loss(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Each row of ``first`` picks its twin among the rows of ``second``, and meets no others."""
    similarities = normalize(first) @ normalize(second).T / temperature
    return -similarities.log_softmax(dim=1).diagonal().mean()


def cluster_loss(
    first: Tensor,
    second: Tensor,
    sizes: Tensor,
    temperature: float,
    size_floor: float,
    *,
    one_way: bool = False,
) -> Tensor:
    """Contrast the columns of two soft assignments, and hold the first's mean near ``sizes``.

    With equal sizes and no floor, the second part is log M less the entropy of that mean.
    """
    means = first.mean(dim=0).clamp_min(1e-12)
    divergence = means @ torch.log((means + size_floor) / sizes)
    contrast = one_way_loss if one_way else contrastive_loss
    return contrast(first.T, second.T, temperature) + divergence
