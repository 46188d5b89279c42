"""The cluster head as plain arrays: where it starts, and the labels that it gives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp
from sklearn.cluster import KMeans

from .._embedding.gaussians import Gaussians
from .._graph.communities import relabel
from .._graph.neighbors import unit_rows
from .._sparse import one_hot
from .._taxonomy.draft import Draft
from .._taxonomy.levels import Taxonomy, number_by_size
from .._taxonomy.settling import are_drained
from .._threads import blocks, thread_map

# Gaussians fitted to unmasked cells are far too sure of masked ones.
_SOFTENING = 4
_FEWEST_CELLS = 3
_MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Head:
    """A row for each output."""

    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def of_groups(cls, embedding: np.ndarray, groups: np.ndarray) -> Head:
        """The log odds of Gaussians that share one covariance."""
        gaussians = Gaussians.of(embedding, groups)
        centre = embedding.mean(axis=0, dtype=float)
        slopes = (gaussians.centres - centre) @ gaussians.precision
        offsets = np.log(gaussians.sizes) - (slopes * (gaussians.centres + centre)).sum(axis=1) / 2
        return cls(*((part / _SOFTENING).astype(np.float32) for part in (slopes, offsets)))

    @classmethod
    def of_k_means(cls, embedding: np.ndarray, count: int, seed: int) -> Head:
        """The nearest centre is the largest of linear scores, so k-means fits in the same head."""
        centres = KMeans(count, n_init=10, random_state=seed).fit(embedding).cluster_centers_
        return cls(centres, -(centres**2).sum(axis=1) / 2)

    def __call__(self, embedding: np.ndarray) -> np.ndarray:
        return embedding @ self.weight.T + self.bias

    def __getitem__(self, outputs: np.ndarray) -> Head:
        return Head(self.weight[outputs], self.bias[outputs])

    def group_logits(self, embedding: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Cells by groups of outputs. A group's logit is the log-sum-exp of its members'."""
        logits = self(embedding)
        each = [logsumexp(logits[:, groups == g], axis=1) for g in range(groups.max() + 1)]
        return np.stack(each, axis=1)

    def choose(self, embedding: np.ndarray, *levels: np.ndarray) -> np.ndarray:
        """Each cell's likeliest group at each of the nested ``levels``, then its output there."""
        members = [one_hot(groups).toarray() for groups in levels]

        def of_block(rows: slice) -> np.ndarray:
            logits = self(embedding[rows])
            # The floor keeps float32 out of its subnormal range, where arithmetic is slow.
            odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
            for groups, totals in zip(levels, members, strict=True):
                odds *= groups == (odds @ totals).argmax(axis=1)[:, None]
            return odds.argmax(axis=1)

        return np.concatenate(list(thread_map(of_block, blocks(len(embedding), 4096))))


def label_by_leaves(
    head: Head, embedding: np.ndarray, sample: np.ndarray, draft: Draft, *, exact_count: bool
) -> tuple[Head, np.ndarray, Taxonomy]:
    """From a head over the draft's leaves: the head, each cell's leaf, and the taxonomy.

    A leaf that wins no sampled cell is dropped, and so is a cluster that loses most of its own.
    """
    points, head = embedding[sample], replace(head, bias=head.bias.copy())
    clusters, fine = draft.taxonomy.leaf_clusters, draft.taxonomy.level("fine")
    kept = np.arange(len(clusters))

    def choose(cells: np.ndarray) -> np.ndarray:
        return head[kept].choose(cells, clusters[kept], fine[kept])

    def undrained(groups: np.ndarray) -> np.ndarray:
        before = groups[draft.leaves]
        return ~are_drained(before, before == groups[kept[choose(points)]])[groups[kept]]

    # One cluster would say that there is nothing but noise.
    if not exact_count and len(np.unique(clusters[stands := undrained(clusters)])) > 1:
        kept = kept[stands]
    stands = undrained(fine)
    kept = kept[stands | ~np.isin(clusters[kept], clusters[kept[stands]])]
    for _ in range(_MOST_ROUNDS):
        won = np.unique(choose(points))
        if len(empty := np.setdiff1d(clusters[kept], clusters[kept[won]])):
            # Raised until it wins back half of its cells.
            logits = head[kept].group_logits(points[draft.labels == empty[0]], clusters[kept])
            shortfall = np.median(logits.max(axis=1) - logits[:, empty[0]])
            head.bias[clusters == empty[0]] += shortfall + 0.01
        elif len(won) < len(kept):
            kept = kept[won]
        else:
            break
    leaves, clusters = choose(embedding), relabel(clusters[kept])
    by_size = number_by_size(np.bincount(clusters, np.bincount(leaves, minlength=len(kept))))
    return head[kept], leaves, replace(draft.taxonomy.among(kept), leaf_clusters=by_size[clusters])


def label_by_outputs(head: Head, embedding: np.ndarray) -> tuple[Head, np.ndarray, Taxonomy]:
    """The same from a head over the clusters. An output that wins next to no cell is used anew."""
    count = len(head.bias)
    fewest = int(np.clip(len(embedding) // (2 * count), 1, _FEWEST_CELLS))
    head = head[np.bincount(head.choose(embedding), minlength=count) >= fewest]
    labels = head.choose(embedding)
    while len(head.bias) < count:
        head = _split_off(head, embedding, labels, fewest)
    numbers = number_by_size(np.bincount(labels, minlength=count))
    return head[np.argsort(numbers)], numbers[labels], Taxonomy(np.arange(count))


def _split_off(head: Head, embedding: np.ndarray, labels: np.ndarray, fewest: int) -> Head:
    """Add an output for the group that the widest gap parts from the rest of its cluster.

    ``labels`` are changed to match.
    """
    large = np.flatnonzero(np.bincount(labels) >= 2 * fewest)
    cuts = [_widest_gap(embedding[labels == cluster], fewest) for cluster in large]
    best = np.argmax([width for width, *_ in cuts])
    parent, (_, axis, place, beyond) = large[best], cuts[best]
    # The new output is its parent's, tilted too little to win the cells of another cluster.
    logits, along = head(embedding), embedding @ axis - place
    at_risk = (labels != parent) & (along > 0)
    leads = (logits.max(axis=1) - logits[:, parent])[at_risk] / along[at_risk]
    tilt = np.float32(leads.min(initial=2) / 2)
    labels[np.flatnonzero(labels == parent)[beyond]] = len(head.bias)
    return Head(
        np.vstack([head.weight, head.weight[parent] + tilt * axis]),
        np.append(head.bias, head.bias[parent] - tilt * place),
    )


def _widest_gap(points: np.ndarray, fewest: int) -> tuple[float, np.ndarray, float, np.ndarray]:
    """Towards the outlying points: the gap's width, the axis, its middle, and the points beyond."""
    centred = points - points.mean(axis=0)
    outlier = centred[np.argsort(np.linalg.norm(centred, axis=1))[-fewest]]
    axis = unit_rows(outlier[None])[0]
    order = np.argsort(points @ axis)
    along = points[order] @ axis
    below = fewest + np.diff(along)[fewest - 1 : len(points) - fewest].argmax()
    low, high = along[below - 1 : below + 1]
    return high - low, axis, (low + high) / 2, order[below:]
