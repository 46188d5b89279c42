"""Find a stored model, and match it to the cells and genes that the AnnData has now."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._expression.specificity import RankBy
from .._expression.values import Values
from .._model.explanations import CellsToExplain
from .._model.fingerprints import FINGERPRINT_COLUMNS
from .._model.model import Model
from .._sparse import as_csr
from .._taxonomy.confidence import label_confidence
from .._taxonomy.levels import LEVELS, Level
from .._taxonomy.naming import name_after, name_by_size, name_level
from .._taxonomy.splits import SplitGenes, split_genes
from .._taxonomy.tree import Tree
from .arguments import Mask, listed, whole_number
from .containers import loaded
from .inputs import FitOptions
from .labels import read_labels
from .source import ChosenMatrix, choose_matrix
from .stored_form import FitRecord, holds_model, read_record


def models_in(adata: AnnData) -> list[str]:
    return [key for key, entry in adata.uns.items() if holds_model(entry)]


@dataclass(frozen=True)
class Grouping:
    """A column of labels that is made of whole leaves of a fit."""

    column: str
    names: list[str]
    #: The group of each leaf and of each cell, or -1.
    of_leaf: np.ndarray
    of_cell: np.ndarray

    @property
    def labels(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.of_cell, self.names)

    def index(self, argument: str, name: Any) -> int:
        if str(name) not in self.names:
            raise KeyError(
                f"{argument}={name!r} is not a cluster of obs[{self.column!r}]. "
                f"Present: {listed(self.names)}."
            )
        return self.names.index(str(name))

    def require_contrast(self) -> None:
        require_contrast(self.column, len(self.names))


def require_contrast(column: str, n_groups: int) -> None:
    if n_groups < 2:
        raise ValueError(
            f"obs[{column!r}] has a single cluster, so there is nothing to contrast. "
            "To split the cells anyway, cluster them with n_clusters or a higher resolution."
        )


@dataclass(frozen=True)
class StoredFit:
    """The only reader of a fit's slots. It hands arrays to the model, which does the work."""

    adata: AnnData
    key: str
    record: FitRecord
    #: The level that the user named, as in ``key="sccfib_fine"``.
    level: Level = "default"

    @classmethod
    def find(cls, adata: AnnData, key: str, method: str | None = None) -> StoredFit:
        if (fit := cls.behind(adata, key)) is None:
            raise KeyError(
                f"key={key!r} names no stored result. Present: {listed(models_in(adata))}. "
                f"Run scx.tl.{method or 'sccfib or scx.tl.igclaps'} first."
            )
        if method not in (None, fit.model.method):
            raise ValueError(
                f"key={key!r} holds a result of {fit.model.method}. This needs one of {method}."
            )
        return fit

    @classmethod
    def behind(cls, adata: AnnData, column: str) -> StoredFit | None:
        """The fit that wrote ``column`` as one of its levels, if any."""
        for key in sorted(models_in(adata), key=len, reverse=True):
            for level, ending in LEVELS.items():
                if column == key + ending:
                    fit = cls(adata, key, read_record(adata.uns[key], key), level)
                    return fit if level in fit.model.taxonomy.counts else None
        return None

    @property
    def column(self) -> str:
        return self.key + LEVELS[self.level]

    @property
    def model(self) -> Model:
        return self.record.model

    @property
    def tree(self) -> Tree:
        if self.model.taxonomy.tree is None:
            raise ValueError(
                f"key={self.key!r} holds a result of {self.model.method} with no merge tree, as "
                "those of flavor='paper' and of release 0.1 have none. Fit the default flavor."
            )
        return self.model.taxonomy.tree

    def table(self, name: str) -> pd.DataFrame:
        """A table that the fit left beside its model."""
        if name not in (entry := self.adata.uns[self.key]):
            raise KeyError(f"uns[{self.key!r}][{name!r}] has been removed. {self._remedy}")
        return entry[name]

    @cached_property
    def leaves(self) -> np.ndarray:
        """Each cell's leaf, or -1. It lives in ``obs``, so it follows subsetting and sorting."""
        leaves = self._slot("obs", f"{self.key}_leaf").astype(float).fillna(-1).to_numpy(int)
        foreign = leaves >= self.model.taxonomy.n_leaves
        if f"X_{self.key}" in self.adata.obsm:
            leading = self._slot("obsm", f"X_{self.key}")[:, :FINGERPRINT_COLUMNS]
            foreign |= (leaves >= 0) & ~self.model.owns(np.asarray(leading))
        leaves = np.where(foreign, -1, leaves)
        if not (leaves >= 0).any():
            raise ValueError(
                f"These are not the cells of uns[{self.key!r}], or obsm['X_{self.key}'] has been "
                f"changed. {self._remedy}"
            )
        if foreign.any():
            logging.warning(
                f"{foreign.sum():,} cells come from another fit than uns[{self.key!r}], and are "
                f"left out. To take them in, run scx.tl.{self.model.method} on all the cells."
            )
        return leaves

    def grouping(self, column: str | None = None) -> Grouping:
        """Read clusters from ``column``, which may rename, merge or recut the fitted ones."""
        column = self.column if column is None else column
        if (grouping := self.grouping_if_whole(column)) is None:
            raise ValueError(
                f"obs[{column!r}] cuts across the clusters of uns[{self.key!r}], so that model "
                "cannot account for it. Use a column that renames, merges or recuts them (make it "
                "again after a new fit), or scx.tl.gene_information, which takes any labels."
            )
        return grouping

    def scored_grouping(self, column: str | None = None) -> Grouping:
        """The same, but the default level goes by its fitted numbers, which outlast renaming."""
        if (column or self.column) != self.key:
            return self.grouping(column)
        clusters = self.model.taxonomy.leaf_clusters
        present = pd.Index(np.unique(clusters[self.leaves[self.leaves >= 0]]))
        of_leaf = present.get_indexer(clusters)
        of_cell = np.where(self.leaves < 0, -1, of_leaf[self.leaves])
        return Grouping(self.key, list(present.astype(str)), of_leaf, of_cell)

    def grouping_if_whole(self, column: str) -> Grouping | None:
        """None if ``column`` divides a leaf."""
        leaves, labels = self.leaves, read_labels(self.adata, column)
        codes = np.where(leaves < 0, -1, labels.codes)
        labels = pd.Categorical.from_codes(codes, labels.categories).remove_unused_categories()
        of_leaf = np.full(self.model.taxonomy.n_leaves, -1)
        named = labels.codes >= 0
        of_leaf[leaves[named]] = labels.codes[named]
        if (of_leaf[leaves[named]] != labels.codes[named]).any():
            return None
        return Grouping(column, list(labels.categories), of_leaf, labels.codes.astype(int))

    def read(
        self,
        layer: str | None = None,
        use_raw: bool | None = None,
        values: Values = "auto",
        only: np.ndarray | None = None,
        mask_var: Mask = None,
    ) -> ChosenMatrix:
        """The fitted cells, or ``only`` some of them, in the model's genes, as the fit saw them."""
        rows, genes = np.flatnonzero(self.leaves >= 0), self.model.genes
        wanted = rows if only is None else only
        source = choose_matrix(
            self.adata,
            rows,
            layer=layer,
            use_raw=use_raw,
            values=values,
            mask_var=mask_var,
            earlier=self.record.source,
            genes=pd.Index(genes.names),
            only=wanted,
        )
        expression = replace(source.expression, target_sum=genes.target_sum)
        if self.record.source["scale_cells"]:
            expression = replace(expression, reading=replace(expression.reading, scale_cells=True))
        elif not expression.reading.scale_cells:
            expression = replace(expression, typical_total=genes.typical_total)
        if expression.n_cells < len(wanted):
            raise ValueError(f"Some clustered cells are now empty. {self._remedy}")
        return replace(source, expression=expression)

    def needed_for(self, rows: np.ndarray) -> np.ndarray:
        """The cells to read in order to explain these."""
        nodes = self._nodes(rows)
        return np.unique(nodes[nodes >= 0])

    def cells_to_explain(self, source: ChosenMatrix, rows: np.ndarray) -> CellsToExplain:
        """``source`` holds at least the cells :meth:`needed_for` these rows."""
        nodes = self._nodes(rows)
        used = np.unique(nodes[nodes >= 0])
        expression = source.expression.of_cells(source.expression.rows.searchsorted(used))
        context = np.empty((len(used), 0))
        if self.model.context_width:
            context = np.asarray(self._slot("obsm", f"{self.key}_context")[used])
        return CellsToExplain(
            leaves=self.leaves[rows],
            embedding=self.points(rows),
            nodes=np.where(nodes >= 0, np.searchsorted(used, nodes), -1),
            logged=expression.of_genes(self.model.genes.chosen).load(),
            context=context,
        )

    def split_genes(
        self,
        source: ChosenMatrix,
        n_splits: int,
        n_genes: int,
        allowed: np.ndarray | None = None,
        rank_by: RankBy = "specificity",
    ) -> list[SplitGenes]:
        """The genes behind the top splits, as places among the candidates of ``source``.

        By default, the ``allowed`` ones are those that the fit did not mask.
        """
        leaves = self.leaves[source.expression.rows]
        expression = source.expression.of_cells(np.flatnonzero(leaves >= 0))
        candidates = expression.of_genes(np.flatnonzero(source.candidates))
        if allowed is None:
            allowed = self.unmasked(source.var.index[source.candidates])
        leaves = leaves[leaves >= 0]
        return split_genes(self.tree, candidates, leaves, n_splits, n_genes, allowed, rank_by)

    def unmasked(self, genes: pd.Index) -> np.ndarray:
        """Which of ``genes`` the fit's ``mask_var`` did not leave out."""
        known = self.model.genes
        return ~genes.isin([] if known.candidates is None else known.names[~known.candidates])

    def level_names(self, level: Level) -> tuple[np.ndarray, list[str]]:
        """Each leaf's cluster at a level, and what ``obs`` now calls those clusters.

        If its column has been dropped, merged or divided, they get the names that a fit gives.
        """
        taxonomy, column = self.model.taxonomy, self.key + LEVELS[level]
        sizes = np.bincount(self.leaves[self.leaves >= 0], minlength=taxonomy.n_leaves)
        of_leaf, names = name_level(taxonomy, level, sizes)
        if column not in self.adata.obs or (grouping := self.grouping_if_whole(column)) is None:
            return of_leaf, names
        pairs = np.unique(np.c_[of_leaf, grouping.of_leaf][grouping.of_leaf >= 0], axis=0)
        now = {group: grouping.names[place] for group, place in pairs.tolist()}
        renamed = [now.get(group, name) for group, name in enumerate(names)]
        is_clear = len(now) == len(pairs) and len(set(renamed)) == len(names)
        return of_leaf, renamed if is_clear else names

    def cut(
        self, n_clusters: int, leaves: np.ndarray, *, keep_names: bool = True
    ) -> tuple[np.ndarray, list[str]]:
        """Each leaf's cluster or -1, and their names, in a cut over the cells of ``leaves``."""
        present, sizes = np.unique(leaves, return_counts=True)
        tree = self.tree.among(present)[0]
        why = (
            " (the leaves of the tree, its smallest groups of these cells; for more, run "
            f"scx.tl.{self.model.method} with n_clusters or restrict_to)"
        )
        whole_number("n_clusters", n_clusters, 1, len(present), why)
        groups, of_leaf = tree.cut(n_clusters), np.full(self.tree.n_leaves, -1)
        if keep_names:
            clusters, names = self.level_names("default")
            of_leaf[present], names = name_after(groups, clusters[present], names, sizes)
        else:
            of_leaf[present], names = name_by_size(groups, sizes)
        return of_leaf, names

    def points(self, rows: np.ndarray) -> np.ndarray:
        """Where some fitted cells lie in the embedding."""
        return np.asarray(self._slot("obsm", f"X_{self.key}")[rows], np.float32)

    def confidence(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
        """For other labels of some fitted cells. None if the graph or the embedding is gone."""
        graph, embedding = f"{self.key}_connectivities", f"X_{self.key}"
        if graph not in self.adata.obsp or embedding not in self.adata.obsm:
            return None
        edges = as_csr(self._slot("obsp", graph)[rows])
        edges = edges if len(rows) == edges.shape[1] else as_csr(edges[:, rows])
        return label_confidence(edges, np.asarray(self._slot("obsm", embedding)[rows]), codes)

    def options(self) -> FitOptions:
        """The fit's own, pointed at wherever its matrix is now."""
        source, parent = self.read(), self.adata.uns[self.key]["params"].get("parent")
        return FitOptions(
            layer=source.slot.layer,
            use_raw=source.slot.use_raw,
            values=source.values,
            mask_var=self.gene_mask(),
            use_rep=self.record.use_rep,
            neighbors_key=self.record.neighbors_key,
            batch_key=self.record.batch_columns,
            parent=None if parent is None else (str(parent[0]), str(parent[1])),
        )

    def gene_mask(self) -> np.ndarray | None:
        """The fit's ``mask_var``, over the genes that there are now."""
        genes = self.model.genes
        if genes.candidates is None:
            return None
        return self.adata.var_names.isin(genes.names[genes.candidates])

    def _nodes(self, rows: np.ndarray) -> np.ndarray:
        """Each of ``rows``, then the fitted neighbours that its score reads, padded with -1."""
        if not self.model.has_network:
            return rows[:, None]
        graph = "attention" if self.model.has_attention_graph else "distances"
        edges = as_csr(self._slot("obsp", f"{self.key}_{graph}")[rows]).sorted_indices().tocoo()
        kept = (edges.data != 0) & (self.leaves[edges.col] >= 0) & (edges.col != rows[edges.row])
        degrees = np.bincount(edges.row[kept], minlength=len(rows))
        neighbors = np.full((len(rows), degrees.max()), -1)
        neighbors[np.arange(degrees.max()) < degrees[:, None]] = edges.col[kept]
        return np.column_stack([rows, neighbors])

    def _slot(self, place: str, name: str) -> Any:
        if name not in getattr(self.adata, place):
            raise KeyError(f"{place}[{name!r}] has been removed. {self._remedy}")
        return loaded(getattr(self.adata, place)[name], f"{place}[{name!r}]")

    @property
    def _remedy(self) -> str:
        return f"Run scx.tl.{self.model.method} again."


def fits_in(adata: AnnData) -> list[StoredFit]:
    """In the order of their keys."""
    return [StoredFit.find(adata, key) for key in sorted(models_in(adata))]
