"""Label a query from a reference, and keep what it takes to explain those labels later."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._expression.matrix import Expression
from .._sparse import one_hot
from .._transfer.labeller import Labeller
from .._transfer.padding import are_padded
from .arguments import listed
from .containers import loaded
from .labels import read_labels
from .matching import LEAST_SHARE, GeneMatcher
from .references import Teacher, find_teacher, train
from .source import choose_matrix
from .stored_form import read_entries
from .writing import spread

CHANGED_SINCE = (
    "The query or the reference is not as it was when the labels were predicted. "
    "Run scx.tl.predict again."
)
_CELLS_FOR_PADDING = 2000
# With fewer, the names are likelier to be of two kinds than the genes to be a panel.
_LEAST_SHARED_GENES = 20


@dataclass(frozen=True)
class PredictionRecord:
    """What ``uns["<column>_prediction"]`` holds."""

    key: str | None
    groupby: str
    batch_key: str | None
    match_on: str | None
    rejection_rate: float
    threshold: float
    share_of_model: float
    #: Which of the query's matrices was read, and which of the model's genes it had.
    source: dict[str, Any]
    present: np.ndarray


def prediction_key(column: str) -> str:
    return f"{column}_prediction"


def find_prediction(
    query: AnnData, row: int, key: str | None, groupby: str | None
) -> tuple[str, PredictionRecord]:
    """The query's column and its record. ``groupby`` names that column, or the reference's."""
    records = {
        column: read_entries(PredictionRecord, query.uns, prediction_key(column), "predict")
        for column in sorted(map(str, query.obs.columns))
        if prediction_key(column) in query.uns and f"{column}_best" in query.obs
    }
    if groupby in records:
        return str(groupby), records[str(groupby)]
    fitting = [
        column
        for column, record in records.items()
        if groupby in (None, record.groupby) and key in (None, record.key or "sccfib")
    ]
    if not fitting:
        raise KeyError(
            f"The query has no such prediction to explain. Present: {listed(records)}. "
            "Run scx.tl.predict first."
        )
    if len({tuple(map(str, query.obs[[c, f"{c}_best"]].iloc[row])) for c in fitting}) > 1:
        raise ValueError(
            f"The query has several predictions: {listed(fitting)}. Name one with groupby."
        )
    return fitting[0], records[fitting[0]]


@dataclass(frozen=True)
class QueryCell:
    """One predicted cell, in the genes of ``var``, with the classifier that labelled it."""

    column: str
    names: list[str]
    labeller: Labeller
    var: pd.DataFrame
    logged: sparse.csr_matrix
    best: int
    rejected: bool


def read_query_cell(
    query: AnnData,
    row: int,
    reference: AnnData,
    key: str | None,
    groupby: str | None,
    **reading: Any,
) -> QueryCell:
    column, record = find_prediction(query, row, key, groupby)
    label, stored = query.obs[[column, f"{column}_best"]].iloc[row]
    if pd.isna(stored):
        raise ValueError(f"cell {query.obs_names[row]!r} is empty, so it has no label.")
    source = choose_matrix(query, earlier=record.source, only=np.array([row]), **reading)
    matcher = GeneMatcher(query, source, reference, record.match_on)
    teacher = find_teacher(reference, record.key, record.groupby)
    teacher, found = match_query(teacher, matcher, record.present)
    labeller, logged = teacher.labeller(found >= 0)[0], matcher.read(teacher.genes, found).load()
    model = labeller.discriminant
    best = int(model.logits(model.scores(labeller.features(logged))).argmax())
    if teacher.names[best] != str(stored):
        raise ValueError(CHANGED_SINCE)
    var = source.var.iloc[found[found >= 0]]
    return QueryCell(column, teacher.names, labeller, var, logged, best, pd.isna(label))


def read_query_batches(query: AnnData, batch_key: str | None) -> pd.Categorical:
    if batch_key is None:
        return pd.Categorical.from_codes(np.zeros(query.n_obs, int), ["all"])
    batches = read_labels(query, batch_key, "batch_key")
    if missing := batches.isna().sum():
        raise ValueError(f"batch_key={batch_key!r} is missing for {missing:,} cells. Fill it in.")
    return batches


def match_query(
    teacher: Teacher, matcher: GeneMatcher, present: np.ndarray | None = None
) -> tuple[Teacher, np.ndarray]:
    """The query's place of each of the model's genes, or -1 where it did not measure the gene.

    A reference that is at hand is trained again if too little of its model would remain.
    ``present`` repeats an earlier call's choice of genes.
    """
    genes, source = teacher.genes, teacher.source
    found = matcher.find(genes.names)
    if present is None:
        present = _measured(teacher, matcher, found)
    elif len(present) != len(found) or (found[present] < 0).any():
        raise ValueError(CHANGED_SINCE)
    found = np.where(present, found, -1)
    if genes.share_of_model(present) >= LEAST_SHARE:
        return teacher, found
    if source is None or matcher.better_column(genes) or present.sum() < _LEAST_SHARED_GENES:
        raise matcher.refusal(genes, present)
    labels = read_labels(matcher.reference, teacher.column)
    shared = source.var.index.isin(genes.names[present])
    return replace(teacher, reference=train(source, labels, shared)[1]), found


def map_query(
    teacher: Teacher,
    matcher: GeneMatcher,
    found: np.ndarray,
    expression: Expression,
    device: str | None,
) -> np.ndarray:
    """The cells of ``expression`` in the fit's embedding, or else in the reference's own."""
    if teacher.fit is None:
        assert teacher.reference is not None
        return teacher.reference.embed(expression, found >= 0)
    model = teacher.fit.model
    if model.genes is not teacher.genes:
        left_out = pd.Index(model.genes.names).isin(teacher.genes.names[found < 0])
        found = np.where(left_out, -1, matcher.find(model.genes.names))
        rows, expression = expression.rows, matcher.read(model.genes, found, expression.rows)
        points = model.place(expression, found >= 0, device)
        return spread(points, rows.searchsorted(expression.rows), len(rows), 0)
    return model.place(expression, found >= 0, device)


def type_centres(teacher: Teacher, reference: AnnData) -> np.ndarray | None:
    """Each label's mean in that embedding, or NaN. None if the reference does not hold it."""
    if teacher.fit is None:
        assert teacher.reference is not None
        return teacher.reference.centres()
    name = f"X_{teacher.fit.key}"
    if name not in reference.obsm or teacher.column not in reference.obs:
        return None
    codes = read_labels(reference, teacher.column).set_categories(teacher.names).codes
    rows = np.flatnonzero((codes >= 0) & (teacher.fit.leaves >= 0))
    members = one_hot(codes[rows].astype(int), len(teacher.names)).T
    counts = np.asarray(members.sum(axis=1))
    sums = members @ np.asarray(loaded(reference.obsm[name], f"obsm[{name!r}]"))[rows]
    return sums / np.where(counts > 0, counts, np.nan)


def _measured(teacher: Teacher, matcher: GeneMatcher, found: np.ndarray) -> np.ndarray:
    genes, present, shared = teacher.genes, found >= 0, np.flatnonzero(found >= 0)
    if not len(shared):
        return present
    sample = matcher.source.expression.spaced(_CELLS_FOR_PADDING).of_genes(found[shared]).load()
    # A model with no examples knows the genes' levels, which at its usual depth give the same.
    detection = -np.expm1(-genes.shares * genes.target_sum)
    if teacher.reference is not None:
        detection = teacher.reference.profiles.examples.detection
    seen = np.bincount(sample.indices, minlength=len(shared))
    present[shared] = ~are_padded(seen, detection[shared], sample.shape[0])
    return present
