"""The clusters at the tips of a drawn tree, and their labels at each level above."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._taxonomy.levels import LEVELS, Level
from .._verdicts.relations import ClusterTree
from .._verdicts.sums import ClusterSums
from . import arguments
from .labelled import Labelled, read_labelled, summarize_labels
from .labels import read_labels
from .origins import fit_behind
from .stored import StoredFit


@dataclass(frozen=True)
class Tips:
    """``cells`` also holds any clusters outside the fit, as the verdicts compare with those."""

    cells: Labelled
    fit: StoredFit | None
    #: The column that has the tips' colours.
    column: str
    #: Under each level's title, a label for each cluster. The last are the clusters' own.
    levels: dict[str, list[str]]


def read_tips(adata: AnnData, key: str, groupby: str | None, n_clusters: int | None) -> Tips:
    if groupby is not None and n_clusters is not None:
        raise ValueError("groupby and n_clusters both choose the tips. Pass only one.")
    fit = StoredFit.behind(adata, key)
    if fit is None and key in adata.obs and n_clusters is None:
        groupby = groupby or key
        fit = fit_behind(adata, groupby)
        fit = fit if fit is not None and _are_branches(fit, groupby) else None
    else:
        fit = StoredFit.find(adata, key)
    if groupby is not None:
        read_labels(adata, groupby)

    if fit is None or (fit.model.taxonomy.tree is None and n_clusters is None):
        column = groupby or key
        cells = read_labelled(adata, column, fit, contrast=False, summarize=ClusterSums.of)
        return Tips(cells, None, column, {column: cells.names})
    if groupby is not None and _are_branches(fit, groupby):
        cells = read_labelled(adata, groupby, fit, contrast=False, summarize=ClusterSums.of)
        return Tips(cells, fit, groupby, _levels(fit, cells, groupby, cells.names, groupby))
    if n_clusters is not None:
        cells = _read_cut(fit, *_recut(fit, n_clusters), fit.column)
        return Tips(cells, fit, fit.key, _levels(fit, cells, "recut", cells.names, None))
    level: Level = fit.level
    if level == "default" and (groupby is None or _divides_types(fit, groupby)):
        level = list(fit.model.taxonomy.counts)[-1]
    column = fit.key + LEVELS[level]
    cells = _read_cut(fit, *fit.level_names(level), column)
    names = _with_names(adata, groupby or column, cells, cells.codes, cells.names)
    return Tips(cells, fit, column, _levels(fit, cells, level, names, column))


def _are_branches(fit: StoredFit, column: str) -> bool:
    if (grouping := fit.grouping_if_whole(column)) is None or (
        grouping.of_cell[fit.leaves >= 0] < 0
    ).all():
        return False
    leaves = np.where(grouping.of_cell < 0, -1, fit.leaves)
    return ClusterTree.within(fit.model.taxonomy, leaves, grouping.of_cell) is not None


def _divides_types(fit: StoredFit, column: str) -> bool:
    """Whether some cluster of the default level has cells of several labels."""
    is_fitted = fit.leaves >= 0
    types = fit.model.taxonomy.leaf_clusters[fit.leaves[is_fitted]]
    codes = pd.Series(read_labels(fit.adata, column).codes[is_fitted])
    return bool(codes.groupby(types).nunique().max() > 1)


def _recut(fit: StoredFit, n_clusters: int) -> tuple[np.ndarray, list[str]]:
    """Each leaf's cluster, and their names."""
    if fit.model.taxonomy.tree is None:
        raise ValueError(
            f"uns[{fit.key!r}] has no tree to cut into n_clusters. Leave n_clusters out."
        )
    arguments.whole_number("n_clusters", n_clusters, 2)
    return fit.cut(n_clusters, fit.leaves[fit.leaves >= 0])


def _read_cut(fit: StoredFit, of_leaf: np.ndarray, names: list[str], column: str) -> Labelled:
    """Cells that a fit with ``restrict_to`` left alone keep their labels in ``column``."""
    adata, is_fitted = fit.adata, fit.leaves >= 0
    codes = np.where(is_fitted, of_leaf[fit.leaves], -1)
    if column in adata.obs and not is_fitted.all():
        others = read_labels(adata, column)[~is_fitted]
        others = others.remove_categories(others.categories.intersection(names))
        codes[~is_fitted] = np.where(others.codes < 0, -1, others.codes.astype(int) + len(names))
        names = [*names, *others.categories]
    labels = pd.Categorical.from_codes(codes, names)
    cells = summarize_labels(adata, labels, ClusterSums.of, earlier=fit.record.source)
    return replace(cells, allowed=fit.unmasked(cells.var.index))


def _levels(
    fit: StoredFit, cells: Labelled, title: str, names: list[str], column: str | None
) -> dict[str, list[str]]:
    """The levels that the tips divide, and then the tips, which come from ``column``."""
    leaves = fit.leaves[cells.source.expression.rows]
    levels: dict[str, list[str]] = {}
    for level in fit.model.taxonomy.counts:
        if column == fit.key + LEVELS[level]:
            return levels | {level: names}
        of_leaf, labels = fit.level_names(level)
        codes, of_tip = np.where(leaves < 0, -1, of_leaf[leaves]), np.zeros(len(names), int)
        of_tip[cells.codes[codes >= 0]] = codes[codes >= 0]
        # A recut numbers the parts of a cluster too, and not as the fine level does.
        if (of_tip[cells.codes] != codes)[codes >= 0].any() or (
            level == "fine" and set(labels) & set(names)
        ):
            break
        labels = _with_names(fit.adata, fit.key + LEVELS[level], cells, codes, labels)
        levels[str(level)] = [labels[group] for group in of_tip]
    return levels | {title + " " * (title in levels): names}


def _with_names(
    adata: AnnData, column: str, cells: Labelled, codes: np.ndarray, labels: list[str]
) -> list[str]:
    """Each group's label, followed by its cells' commonest name in ``column`` if that differs."""
    if column not in adata.obs:
        return labels
    named = read_labels(adata, column)[cells.source.expression.rows]
    known = (codes >= 0) & (named.codes >= 0)
    counts = np.zeros((len(labels), len(named.categories) + 1), int)
    np.add.at(counts, (codes[known], named.codes[known].astype(int) + 1), 1)
    commonest = np.array(["", *named.categories], object)[counts.argmax(axis=1)]
    return [
        label if name in ("", label) else f"{label}: {name}"
        for label, name in zip(labels, commonest, strict=True)
    ]
