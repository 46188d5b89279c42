"""The instance and cluster losses."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize


def contrastive_loss(
    first: Tensor, second: Tensor, positives: Tensor | None, temperature: float
) -> Tensor:
    """Rows are drawn to their twin in the other view and to their ``positives`` in both.

    A row's similarity to itself is left out of the denominator.
    """
    first, second = normalize(first), normalize(second)
    across = torch.exp((first / temperature) @ second.T)
    loss = first.new_zeros(())
    for view, to_other in ((first, across), (second, across.T)):
        both = torch.exp((view / temperature) @ view.T) + to_other
        attracted = to_other.diagonal()
        if positives is not None:
            attracted = attracted + (both * positives).sum(dim=1)
        itself = torch.exp(view.square().sum(dim=1) / temperature)
        loss = loss - torch.log(attracted / (both.sum(dim=1) - itself)).mean() / 2
    return loss


def cluster_loss(
    first: Tensor,
    second: Tensor,
    sizes: Tensor,
    temperature: float,
    size_weight: float,
    size_floor: float,
) -> Tensor:
    """Contrast the columns of two soft assignments, and hold their means near ``sizes``.

    With equal sizes and no floor, the second part is log M less the entropy of each mean.
    """
    means = torch.stack([first.mean(dim=0), second.mean(dim=0)]).clamp_min(1e-12)
    divergence = (means * torch.log((means + size_floor) / sizes)).sum() - math.log(len(sizes))
    return contrastive_loss(first.T, second.T, None, temperature) + size_weight * divergence
