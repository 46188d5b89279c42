from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.inputs import warn_of_empty_cells
from .._anndata.matching import GeneMatcher
from .._anndata.queries import (
    PredictionRecord,
    map_query,
    match_query,
    prediction_key,
    read_query_batches,
    type_centres,
)
from .._anndata.references import find_teacher
from .._anndata.source import choose_matrix
from .._anndata.stored_form import stamped_entries
from .._anndata.writing import spread, write_labels
from .._expression.values import Values
from .._threads import thread_budget
from .._transfer.prediction import align_types, predict_cells

# Below this share of the model, the user is told, and the embedding is realigned.
_NEARLY_WHOLE = 0.9
_NEVER_CERTAIN = 1e-6


@public
def predict(
    query: AnnData,
    reference: AnnData,
    *,
    key: str | None = None,
    groupby: str | None = None,
    batch_key: str | None = None,
    match_on: str | None = None,
    rejection_rate: float = 0.04,
    device: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Label new cells with a reference's cell types or clusters, and reject cells of other types.

    :doc:`/prediction` has the method and its accuracy.

    Parameters
    ----------
    query
        The new cells. Genes may be in another order, and some may be missing or padded with zeros.
    reference
        It is never changed. Clusters, and labels that :func:`~scx.tl.train_reference` has learned,
        need no `X`. Other labels are learned from the reference's matrix as part of the call.
    key
        The reference's stored result of either method: by default `"sccfib"`, if it has that.
    groupby
        Any column of labels in `reference.obs`. Cells with no label are not learned from. By
        default, the clusters of `key`.
    batch_key
        A column of `query.obs`, which may hold a single value. Each of its batches may be shifted
        from the reference. Pass it for another condition or protocol.
    match_on
        A column of `query.var` that holds the reference's gene names, or else a column of
        `reference.var` that holds the query's. Letter case and Ensembl versions do not matter.
    rejection_rate
        The share of the reference's own cells that would be rejected. 0 labels every cell.
    device
        A torch device, for mapping cells into an embedding of IGCLAPS.
    key_added
        The column to write. Without it, an existing column of the query is an error.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. With `<column>` for `key_added`, `groupby` or
    `key`, it sets in the query:

    `obs["<column>"]`
        The label, missing where the cell is rejected.
    `obs["<column>_best"]`
        The likeliest label, rejected or not.
    `obs["<column>_confidence"]`
        The probability that the best label is right, if the cell is of a known type. For scx's own
        clusters it is 0 where the cell is rejected.
    `obs["<column>_novelty"]`
        Higher for cells that are less like the reference.
    `obsm["X_<key>_mapped"]`
        The cells in the reference's `X_<key>`. For a reference that has not been clustered,
        `<key>` is `groupby`.
    `uns["<column>_prediction"]`
        The `"threshold"` of novelty, and the `"share_of_model"` that the query has genes for.

    Examples
    --------
    >>> cells = scx.datasets.simulate(900, n_types=3)
    >>> reference, query = cells[:600].copy(), cells[600:].copy()
    >>> scx.tl.predict(query, reference, groupby="cell_type", key_added="predicted")
    >>> bool((query.obs["predicted_best"] == query.obs["cell_type"]).all())
    True
    """
    started = logging.info("predicting labels")
    arguments.check_target(query, key_added, copy=copy)
    arguments.number("rejection_rate", rejection_rate, "[0, 1)")
    column = key_added or groupby or key or "sccfib"
    for name in (column, *(f"{column}_{part}" for part in ("best", "confidence", "novelty"))):
        if key_added is None and name in query.obs:
            raise ValueError(
                f"query.obs[{name!r}] exists. Pass key_added={column!r} "
                "to replace it, or another name."
            )
    batch_labels = read_query_batches(query, batch_key)

    with thread_budget(n_jobs):
        teacher = find_teacher(reference, key, groupby)
        asked = teacher.other_features_in(query)
        source = choose_matrix(query, layer=layer, use_raw=use_raw, values=values, mask_var=asked)
        matcher = GeneMatcher(query, source, reference, match_on)
        teacher, found = match_query(teacher, matcher)
        expression, share = (
            matcher.read(teacher.genes, found),
            teacher.genes.share_of_model(found >= 0),
        )
        warn_of_empty_cells(expression, query.n_obs)
        batches = batch_labels.codes[expression.rows].astype(int)
        result = predict_cells(
            *teacher.labeller(found >= 0),
            expression,
            None if batch_key is None else batches,
            rejection_rate,
        )
        mapped = map_query(teacher, matcher, found, expression, device)
        is_shifted = batch_key is not None or share < _NEARLY_WHOLE
        if is_shifted and (centres := type_centres(teacher, reference)) is not None:
            align_types(mapped, result, batches, centres)

    confidence = np.minimum(result.probability, 1 - _NEVER_CERTAIN)
    if teacher.are_clusters:
        confidence[result.rejected] = 0
    record = PredictionRecord(
        key=key,
        groupby=teacher.column,
        batch_key=batch_key,
        match_on=match_on,
        rejection_rate=float(rejection_rate),
        threshold=result.threshold,
        share_of_model=share,
        source=source.record(),
        present=found >= 0,
    )

    query, rows = query.copy() if copy else query, expression.rows
    for name, codes in (("", np.where(result.rejected, -1, result.best)), ("_best", result.best)):
        labels = pd.Categorical.from_codes(spread(codes, rows, query.n_obs, -1), teacher.names)
        write_labels(query, f"{column}{name}", labels)
    for name, score in (("confidence", confidence), ("novelty", result.novelty)):
        query.obs[f"{column}_{name}"] = spread(score, rows, query.n_obs, np.nan)
    embedding = teacher.column if teacher.fit is None else teacher.fit.key
    query.obsm[f"X_{embedding}_mapped"] = spread(mapped, rows, query.n_obs, 0)
    query.uns[prediction_key(column)] = stamped_entries(record)

    say = logging.info if share >= _NEARLY_WHOLE else logging.warning
    say(f"The query has the genes for {share:.0%} of the model. The others were left out of it.")
    if teacher.reference is None:
        logging.warning(
            "This result of scx 0.1 has no matrix, so cells that are unrelated to all its clusters "
            "may get a label. Cluster the reference again, or pass it with its matrix."
        )
    if batch_key is None and rejection_rate < 0.25 < result.rejected.mean():
        logging.warning(
            f"{result.rejected.mean():.0%} of the cells are unlike the reference. If they are from "
            "another condition or protocol, pass batch_key."
        )
    logging.info(
        f"    rejected {result.rejected.sum():,} cells", time=started, deep=f"added {column!r}"
    )
    return query if copy else None
