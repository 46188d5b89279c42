"""A verdict for each cluster, and the reason for it in words."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._taxonomy.separation import GAP
from .batches import dominant_batches
from .clusters import Clusters
from .cycling import CYCLE_GENES, LEADING_GENES, find_cycling
from .doublets import find_doublets
from .profiles import FEW_CELLS
from .quality import find_copies

#: A cluster gets the first that applies.
VERDICTS = (
    "doublets", "low quality", "one batch", "cycling", "unsupported", "gradient", "distinct",
)  # fmt: skip
_NAMED = 3
# The share of a cluster's cells that is worth a note, if they are mitochondrial.
_SOME_CELLS = 0.1
# Against the typical distance between two clusters.
_UNLIKE_BATCHES = 0.5

_Found = Iterator[tuple[int, str]]


def judge(clusters: Clusters) -> tuple[list[str], list[str]]:
    """Each cluster's verdict, and its reason."""
    if len(clusters.names) == 1:
        return ["distinct"], ["the only cluster, with nothing to compare it to"]
    found: dict[int, tuple[str, str]] = {}
    # Doublets and debris lie between everything, so they are nobody's neighbours.
    is_sound = np.ones(len(clusters.names), bool)
    rules = (_doublets, _low_quality, _one_batch, _cycling, _unsupported, _gradient, _distinct)
    for verdict, rule in zip(VERDICTS, rules, strict=True):
        for cluster, reason in list(rule(clusters, is_sound)):
            found.setdefault(cluster, (verdict, reason))
            is_sound[cluster] &= verdict not in VERDICTS[:2]
    verdicts, reasons = zip(*(found[c] for c in range(len(found))), strict=True)
    notes = [[reason] for reason in reasons]
    for cluster, note in _notes(clusters, is_sound):
        notes[cluster].append(note)
    return list(verdicts), ["; ".join(parts) for parts in notes]


def _doublets(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    names, depths = clusters.names, clusters.depths
    sample, codes = clusters.values, clusters.codes[clusters.sample]
    for cluster, mixture in find_doublets(clusters.profiles, depths, sample, codes).items():
        (a, b), (more, less) = mixture.parents, mixture.shares
        reason = (
            f"a mixture of {names[a]} ({more:.0%}) and {names[b]} ({less:.0%}), "
            f"with no genes of its own; {depths[cluster]:,.0f} genes a cell, against their "
            f"{depths[a]:,.0f} and {depths[b]:,.0f}"
        )
        yield cluster, reason


def _low_quality(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    names = clusters.names
    copies = find_copies(
        clusters.profiles, clusters.depths, clusters.mitochondria.is_high, is_sound
    )
    for cluster, copy in copies.items():
        parts = [_mitochondrial(clusters, cluster)] * int(copy.is_mitochondrial)
        if copy.is_shallow:
            depth = clusters.depths[cluster]
            parts.append(f"{depth:,.0f} genes a cell, against {copy.usual_depth:,.0f}")
        like = "a blend of all cells" + ("" if copy.is_mitochondrial else ", as ambient RNA is")
        like = like if copy.original is None else f"most like {names[copy.original]}"
        yield cluster, "; ".join([*parts, f"{like}, with no genes of its own"])


def _one_batch(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    if clusters.batches is None:
        return
    counts = clusters.batch_counts
    for cluster, batch in enumerate(dominant_batches(counts).tolist()):
        if batch >= 0:
            reason = (
                f"{counts[cluster, batch] / counts[cluster].sum():.0%} of its cells are from "
                f"{clusters.batch_names[batch]}, which has "
                f"{counts[:, batch].sum() / counts.sum():.0%} of all cells"
            )
            yield cluster, reason


def _cycling(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    names = clusters.names
    neighbors = [np.array(clusters.nearest(c, is_sound), int) for c in range(len(is_sound))]
    found = find_cycling(clusters.profiles, clusters.symbols.isin(CYCLE_GENES), neighbors)
    for cluster, (other, genes) in found.items():
        reason = (
            f"{len(genes)} of its top {LEADING_GENES} genes against {names[other]} are "
            f"of the cell cycle ({', '.join(clusters.gene_names[genes[:_NAMED]])})"
        )
        yield cluster, reason


def _unsupported(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    names, sizes = clusters.names, clusters.sums.sizes
    for cluster, is_noise in enumerate(clusters.relations.is_noise):
        others = clusters.nearest(cluster, is_noise & is_sound)
        # A few stray cells that it cannot be told from are no fault of a cluster.
        if sizes[others].sum() >= min(FEW_CELLS, sizes[cluster]):
            listed = ", ".join(names[other] for other in others[:_NAMED])
            listed += f" and {len(others) - _NAMED} more" * (len(others) > _NAMED)
            size = f"{sizes[cluster]:,} against {sizes[others].sum():,} cells"
            yield cluster, f"chance can explain how it differs from {listed} ({size})"


def _gradient(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    names, relations = clusters.names, clusters.relations
    for cluster, is_touching in enumerate(relations.is_touching & ~relations.is_noise):
        if others := clusters.nearest(cluster, is_touching & is_sound)[:_NAMED]:
            listed = ", ".join(names[other] for other in others)
            least = relations.separations[cluster, others].min()
            figure = f"separation {least:.1f}, and a gap needs {GAP}"
            figure = figure if least <= GAP else "the tree's split between them is a gradient"
            yield cluster, f"runs on into {listed} ({figure})"


def _distinct(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    names, relations = clusters.names, clusters.relations
    for cluster, separations in enumerate(relations.separations):
        reason = "no other cluster of good cells to compare it to"
        if others := clusters.nearest(cluster, is_sound & ~relations.is_noise[cluster]):
            other = others[separations[others].argmin()]
            is_wide = GAP < separations[other] < np.inf
            figure = (
                f"separation {separations[other]:.1f}" if is_wide else "going by the tree's splits"
            )
            reason = f"a gap parts it from its nearest cluster, {names[other]} ({figure})"
        yield cluster, reason


def _notes(clusters: Clusters, is_sound: np.ndarray) -> _Found:
    """What a user should know of a cluster, whatever its verdict."""
    found = clusters.mitochondria
    for cluster in np.flatnonzero(is_sound & (found.high_cells > _SOME_CELLS)).tolist():
        if found.is_high[cluster]:
            yield cluster, f"{_mitochondrial(clusters, cluster)}, but it has genes of its own"
        else:
            share = found.high_cells[cluster]
            yield cluster, f"about {share:.0%} of its cells are over {found.bar:.0%} mitochondrial"
    for cluster, (apart, a, b) in clusters.unlike_batches().items():
        if is_sound[cluster] and apart > _UNLIKE_BATCHES:
            first, second = clusters.batch_names[a], clusters.batch_names[b]
            note = (
                f"it joins very unlike batches: uncorrected, its cells from {first} and {second} "
                f"are {apart:.0%} as far apart as two typical clusters"
            )
            yield cluster, note


def _mitochondrial(clusters: Clusters, cluster: int) -> str:
    share, typical = clusters.mitochondria.medians[cluster], clusters.mitochondria.typical
    return f"{share:.0%} mitochondrial counts, against a typical {typical:.0%}"
