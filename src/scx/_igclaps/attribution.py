"""Integrated gradients of a cell's cluster score, taken at the output of the linear first layer.

Each cell and its neighbours form one row of the batch, so there is no list of edges to
fall out of step. That is what makes Captum's stacking of the steps valid on a graph network.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from .._progress import progress
from .._threads import blocks
from .network import Network
from .runtime import map_on

_FIRST_STEPS, _MOST_STEPS = 8, 1024
_TOLERANCE = 0.005
_NODES_PER_BATCH = 8192


@dataclass(frozen=True)
class Contrast:
    """A cell's score is the logit of its group less the weighted logits of the others."""

    #: Each leaf's group. A group's logit is the log-sum-exp of its leaves'.
    of_leaf: np.ndarray
    #: Cells by groups: 1 for the cell's own, and negative weights that sum to -1.
    weights: np.ndarray

    @classmethod
    def of(cls, of_leaf: np.ndarray, own: np.ndarray, against: int | None) -> Contrast:
        """Each cell's ``own`` group against one other, or against the mean of the others."""
        groups = np.eye(of_leaf.max() + 1, dtype=np.float32)
        others = (1 - groups[own]) / (len(groups) - 1) if against is None else groups[against]
        return cls(
            np.where(of_leaf < 0, len(groups), of_leaf).astype(np.int64), groups[own] - others
        )


@dataclass(frozen=True)
class PathGradients:
    """Mean gradients along the path: cells by nodes by encoders by width. Node 0 is the cell."""

    gradients: np.ndarray
    baseline_scores: np.ndarray


def score_stars(
    network: Network,
    of_leaf: Tensor,
    cells: Tensor,
    neighbors: Tensor,
    present: Tensor | None,
    weights: Tensor,
) -> Tensor:
    logits = network.cluster_head(network.of_stars(cells, neighbors, present))
    # The last group takes the leaves that are in none.
    nothing = logits.new_zeros(len(logits), weights.shape[1] + 1)
    with torch.no_grad():
        highest = nothing.scatter_reduce(
            1, of_leaf.expand_as(logits), logits, "amax", include_self=False
        )
    odds = (logits - highest.index_select(1, of_leaf)).clamp_min(-30).exp()
    grouped = highest[:, :-1] + nothing.index_add(1, of_leaf, odds)[:, :-1].log()
    return (grouped * weights).sum(dim=1)


def path_gradients(
    network: Network,
    nodes: np.ndarray,
    inputs: np.ndarray,
    baselines: np.ndarray,
    contrast: Contrast,
) -> PathGradients:
    """``nodes`` index ``inputs`` and ``baselines``. Steps are added until the sums are right."""
    device = network.cluster_head.weight.device
    on_device = partial(torch.as_tensor, device=device)
    score = partial(score_stars, network, on_device(contrast.of_leaf))
    is_padded = (nodes < 0).any()
    # Rows are independent, so their sum has the same gradients. Captum is slow on many outputs.
    method = IntegratedGradients(lambda *batch: score(*batch).sum()[None], multiply_by_inputs=False)

    found = PathGradients(
        np.empty((*nodes.shape, *inputs.shape[1:]), np.float32),
        np.empty(len(nodes), np.float32),
    )

    def integrate(rows: np.ndarray, steps: int) -> np.ndarray:
        """Fill in these rows, and return those whose attributions do not add up yet."""
        places = nodes[rows]
        ends = [array[places] for array in (inputs, baselines)]
        end, start = ((on_device(at[:, 0]), on_device(at[:, 1:])) for at in ends)
        present = on_device(places[:, 1:] >= 0) if is_padded else None
        rest = present, on_device(contrast.weights[rows])
        with torch.no_grad():
            at_end, at_start = (score(*at, *rest).numpy(force=True) for at in (end, start))
        own, theirs = method.attribute(end, start, additional_forward_args=rest, n_steps=steps)
        gradients = torch.cat([own[:, None].float(), theirs.float()], dim=1).numpy(force=True)
        found.gradients[rows], found.baseline_scores[rows] = gradients, at_start
        change = at_end - at_start
        missing = np.einsum("cnew,cnew->c", gradients, ends[0] - ends[1]) - change
        return rows[np.abs(missing) > _TOLERANCE * np.abs(change) + 1e-4]

    # Few cells need more steps, so those of all batches share the next round.
    open_, steps = np.arange(len(nodes)), _FIRST_STEPS
    while len(open_) and steps <= _MOST_STEPS:
        size = max(1, _NODES_PER_BATCH // (steps * nodes.shape[1]))
        parts = [open_[part] for part in blocks(len(open_), size)]
        left = map_on(device, partial(integrate, steps=steps), parts)
        open_ = np.concatenate(list(progress(left, "integrated gradients", len(parts))))
        steps *= 2
    return found
