"""Find a stored model, and match it to the cells and genes that the AnnData has now."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._embedding.space import Space
from .._expression.components import Projection
from .._expression.matrix import Expression
from .._expression.values import Values
from .._taxonomy.tree import Tree
from .arguments import listed
from .inputs import read_labels
from .source import ChosenMatrix, choose_matrix

FORMAT_VERSION = 1


def names_array(names: Any) -> np.ndarray:
    return np.asarray(names, dtype=object)


def describe_fit(
    method: str, source: ChosenMatrix, space: Space, *, masked_genes: bool
) -> dict[str, Any]:
    """The part of a stored model that says how to turn a matrix into the method's input."""
    expressed = np.flatnonzero(space.moments.cells > 0)
    shares = space.moments.linear_mean[expressed]
    packages = ("scanpy-scx", "scanpy", "anndata", "numpy", "numba", "torch")
    return {
        "format_version": FORMAT_VERSION,
        "method": method,
        "versions": {package: version(package) for package in packages},
        "source": source.record(),
        "target_sum": float(space.expression.target_sum),
        "typical_total": float(space.expression.typical_total),
        "genes": names_array(source.var.index[expressed]),
        "gene_shares": (shares / shares.sum()).astype(np.float32),
        "candidates": source.candidates[expressed] if masked_genes else None,
        "chosen": np.searchsorted(expressed, space.genes),
        "gene_importance": (space.weights**2 * space.moments.variance[space.genes]).astype(
            np.float32
        ),
        "origin": space.projection.origin,
        "mean": space.projection.mean,
        "loadings": space.projection.loadings.astype(np.float32),
    }


def models_in(adata: AnnData) -> list[str]:
    return [
        key
        for key, entry in adata.uns.items()
        if isinstance(entry, dict)
        and isinstance(entry.get("model"), dict)
        and "format_version" in entry["model"]
    ]


@dataclass(frozen=True)
class Grouping:
    """A column of labels that is made of whole leaves of a fit."""

    column: str
    names: list[str]
    #: The group of each leaf and of each cell, or -1.
    of_leaf: np.ndarray
    of_cell: np.ndarray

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
    adata: AnnData
    key: str

    @classmethod
    def find(cls, adata: AnnData, key: str, method: str | None = None) -> StoredFit:
        if key not in (present := models_in(adata)):
            raise KeyError(
                f"key={key!r} names no stored result. Present: {listed(present)}. "
                f"Run scx.tl.{method or 'sccfib or scx.tl.igclaps'} first."
            )
        fit = cls(adata, key)
        if (found := fit.model["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"uns[{key!r}] has format version {found}, and this scx reads up to "
                f"{FORMAT_VERSION}. Upgrade scanpy-scx."
            )
        if method not in (None, fit.method):
            raise ValueError(
                f"key={key!r} holds a result of {fit.method}. This needs one of {method}."
            )
        return fit

    @classmethod
    def behind(cls, adata: AnnData, column: str) -> StoredFit | None:
        """The fit that wrote ``column``, if any."""
        return cls.find(adata, column) if column in models_in(adata) else None

    @property
    def model(self) -> dict[str, Any]:
        return self.adata.uns[self.key]["model"]

    @property
    def params(self) -> dict[str, Any]:
        return self.adata.uns[self.key]["params"]

    @property
    def method(self) -> str:
        return str(self.model["method"])

    @property
    def tree(self) -> Tree:
        return Tree(self.model["merges"], self.model["strengths"])

    @property
    def projection(self) -> Projection:
        return Projection(self.model["mean"], self.model["loadings"], self.model["origin"])

    @property
    def beta(self) -> float:
        return float(self.params["beta"])

    def slot(self, place: str, name: str) -> Any:
        if name not in getattr(self.adata, place):
            raise KeyError(f"{place}[{name!r}] has been removed. Run scx.tl.{self.method} again.")
        return getattr(self.adata, place)[name]

    @property
    def leaves(self) -> np.ndarray:
        """Each cell's leaf, or -1. It lives in ``obs``, so it follows subsetting and sorting."""
        leaves = self.slot("obs", f"{self.key}_leaf").astype(float).fillna(-1).to_numpy(int)
        if not (leaves >= 0).any() or leaves.max() >= len(self.model["leaf_clusters"]):
            raise ValueError(
                f"These are not the cells of uns[{self.key!r}]. Run scx.tl.{self.method} again."
            )
        return leaves

    def grouping(self, column: str | None = None) -> Grouping:
        """Read clusters from ``column``, which may rename, merge or recut the fitted ones."""
        column = self.key if column is None else column
        leaves, labels = self.leaves, read_labels(self.adata, column)
        codes = np.where(leaves < 0, -1, labels.codes)
        labels = pd.Categorical.from_codes(codes, labels.categories).remove_unused_categories()
        of_leaf = np.full(len(self.model["leaf_clusters"]), -1)
        named = labels.codes >= 0
        of_leaf[leaves[named]] = labels.codes[named]
        if (of_leaf[leaves[named]] != labels.codes[named]).any():
            raise ValueError(
                f"obs[{column!r}] cuts across the clusters of uns[{self.key!r}], so that model "
                "cannot account for it. Use a column that renames, merges or recuts them (make it "
                "again after a new fit), or scx.tl.gene_information, which takes any labels."
            )
        return Grouping(column, list(labels.categories), of_leaf, labels.codes.astype(int))

    def read(
        self,
        layer: str | None = None,
        use_raw: bool | None = None,
        values: Values = "auto",
        only: np.ndarray | None = None,
    ) -> tuple[ChosenMatrix, Expression]:
        """The fitted cells, or ``only`` some, as the fit saw them: in all genes, and the chosen."""
        rows = np.flatnonzero(self.leaves >= 0)
        wanted = rows if only is None else np.intersect1d(rows, only)
        source = choose_matrix(
            self.adata,
            rows,
            layer=layer,
            use_raw=use_raw,
            values=values,
            earlier=self.model["source"],
            genes=pd.Index(self.model["genes"]),
            only=wanted,
        )
        expression = replace(source.expression, target_sum=self.model["target_sum"])
        if self.model["source"]["scale_cells"]:
            expression = replace(expression, reading=replace(expression.reading, scale_cells=True))
        elif not expression.reading.scale_cells:
            expression = replace(expression, typical_total=self.model["typical_total"])
        if expression.n_cells < len(wanted):
            raise ValueError(f"Some clustered cells are now empty. Run scx.tl.{self.method} again.")
        return replace(source, expression=expression), expression.of_genes(self.model["chosen"])
