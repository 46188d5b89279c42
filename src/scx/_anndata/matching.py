"""Find a model's genes in a query, whatever names the two use."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._expression.matrix import Expression, linear
from .._model.genes import ModelGenes
from .._sparse import row_sums
from .arguments import listed, require
from .features import raw_var
from .source import ChosenMatrix

#: The least share of a model that a query must have the genes for.
LEAST_SHARE = 0.5


@dataclass(frozen=True)
class GeneMatcher:
    query: AnnData
    source: ChosenMatrix
    reference: AnnData
    match_on: str | None

    def __post_init__(self) -> None:
        if self.match_on is not None:
            require("match_on", self.match_on, self._columns, "query.var or reference.var")

    def find(self, names: np.ndarray) -> np.ndarray:
        """The place of each of the reference's ``names`` among the query's genes, or -1."""
        return self._find_on(self.match_on, pd.Index(names))

    def better_column(self, genes: ModelGenes) -> str | None:
        """A column that would match far more of the model than ``match_on`` does."""
        names = pd.Index(genes.names)
        shares = {
            column: genes.share_of_model(self._find_on(column, names) >= 0)
            for column in (self.match_on, *self._columns)
        }
        best = max(shares, key=shares.__getitem__)
        return best if shares[best] > 2 * shares[self.match_on] else None

    def refusal(self, genes: ModelGenes, present: np.ndarray) -> ValueError:
        share, column = genes.share_of_model(present), self.better_column(genes)
        remedy = (
            "If these are two kinds of name, put matching ones in a column of var, and pass it as "
            "match_on. Otherwise cluster or train the reference on the shared genes, with mask_var."
            if column is None
            else f"Pass match_on={column!r}."
        )
        return ValueError(
            f"The query lacks genes that carry {1 - share:.0%} of the model's variance, or has "
            f"only zeros for them; the limit is {1 - LEAST_SHARE:.0%}. Its names begin "
            f"{listed(self.source.var.index[:3])}, and the model's {listed(genes.names[:3])}. "
            f"{remedy}"
        )

    def read(
        self, genes: ModelGenes, found: np.ndarray, rows: np.ndarray | None = None
    ) -> Expression:
        """The genes that were ``found``, scaled to the total that those have in the reference."""
        whole = self.source.expression
        if rows is not None:
            whole = whole.of_cells(whole.rows.searchsorted(rows))
        shared = replace(whole, reading=replace(whole.reading, scale_cells=True))
        shared = shared.of_genes(found[found >= 0])
        parts = shared.map(lambda chunk: np.stack([row_sums(linear(chunk)), np.diff(chunk.indptr)]))
        sums, detected = np.hstack(list(parts))
        if not sums.any():
            raise ValueError(
                "No query cell expresses any of the model's genes. Check match_on and layer."
            )
        return replace(
            shared,
            totals=shared.totals * sums / shared.target_sum,
            # These totals are no whole numbers of counts.
            units=np.zeros_like(shared.units),
            detected=detected,
            target_sum=genes.target_sum * float(genes.shares[found >= 0].sum()),
        ).of_cells(np.flatnonzero(sums))

    @property
    def _query_tables(self) -> list[pd.DataFrame]:
        return [self.source.var, self.query.var]

    @property
    def _reference_tables(self) -> list[pd.DataFrame]:
        # The model can hold genes that only .raw still has.
        raw = [] if self.reference.raw is None else [raw_var(self.reference)]
        return [self.reference.var, *raw]

    @property
    def _columns(self) -> list[str]:
        tables = (*self._query_tables, *self._reference_tables)
        return list(dict.fromkeys(column for table in tables for column in table.columns))

    def _find_on(self, column: str | None, ours: pd.Index) -> np.ndarray:
        """``column`` may stand in for the query's names, the reference's, or both."""
        candidates = [
            _places(model_names, query_names)
            for model_names in _namings(ours, self._reference_tables, column)
            for query_names in _namings(self.source.var.index, self._query_tables, column)
        ]
        return max(candidates, key=lambda places: (places >= 0).sum())


def _namings(names: pd.Index, tables: list[pd.DataFrame], column: str | None) -> list[pd.Index]:
    """The names that ``column`` gives these genes, if a table has it, and their own."""
    known = [table[column].dropna().astype(object) for table in tables if column in table]
    if not known:
        return [names]
    others = pd.concat(known)
    others = others[~others.index.duplicated()].reindex(names)
    return [pd.Index(np.where(others.isna(), names, others)), names]


def _places(wanted: pd.Index, present: pd.Index) -> np.ndarray:
    """By exact name, and failing that without regard to case or to an Ensembl ID's version."""
    places = _unique_places(wanted, present)
    if (places < 0).any() and len(free := np.setdiff1d(np.arange(len(present)), places)):
        loosely = _unique_places(_loose(wanted[places < 0]), _loose(present[free]))
        places[places < 0] = np.where(loosely < 0, -1, free[loosely])
    return places


def _unique_places(wanted: pd.Index, present: pd.Index) -> np.ndarray:
    """A repeated name could be any of its genes, so it counts as missing."""
    single = np.append(np.flatnonzero(~present.duplicated(keep=False)), -1)
    places = single[present[single[:-1]].get_indexer(wanted)]
    return np.where(wanted.duplicated(keep=False), -1, places)


def _loose(names: pd.Index) -> pd.Index:
    return names.astype(str).str.upper().str.replace(r"^(ENS[A-Z]*\d+)\.\d+$", r"\1", regex=True)
