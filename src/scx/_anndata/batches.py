"""Read the batches of ``obs``, and report what became of each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._batches.alignment import Verdict
from .._batches.correction import Batches
from .arguments import listed
from .labels import read_labels


def read_batches(
    adata: AnnData, columns: list[str], chosen: np.ndarray, parent: tuple[str, str] | None
) -> tuple[Batches, ...]:
    """``parent`` is the key of an earlier fit, and a column of its clusters."""
    variables = []
    for column in columns:
        labels = read_labels(adata, column, "batch_key")
        if (missing := (labels.codes < 0) & chosen).any():
            raise ValueError(
                f"batch_key={column!r} is missing for {missing.sum():,} cells "
                f"({listed(adata.obs_names[missing], 3)}). Fill it in, or leave them out with "
                "mask_obs."
            )
        if len(np.unique(labels.codes[chosen])) > chosen.sum() / 2:
            raise ValueError(
                f"batch_key={column!r} has nearly a batch per cell. Name another column."
            )
        variables.append(Batches(labels.codes, _known_populations(adata, column, labels, parent)))
    return tuple(variables)


def _known_populations(
    adata: AnnData, column: str, batches: pd.Categorical, parent: tuple[str, str] | None
) -> np.ndarray | None:
    """The parent's clusters, in the batches that it found to share populations."""
    if parent is None or parent[0] not in adata.uns or parent[1] not in adata.obs:
        return None
    entry = adata.uns[parent[0]]
    if column not in np.ravel(entry["params"]["batch_key"]).tolist():
        return None
    # Results of 0.1 have no table: every batch was corrected.
    table = entry.get("batches", pd.DataFrame(columns=["column", "batch", "verdict"]))
    left = table["batch"][(table["column"] == column) & (table["verdict"] == "uncorrected")]
    return np.where(batches.isin(left), -1, read_labels(adata, parent[1]).codes)


def write_batches(
    adata: AnnData,
    key: str,
    columns: list[str],
    rows: np.ndarray,
    verdicts: Sequence[dict[int, Verdict]],
) -> None:
    """Store a verdict on each batch in ``uns[key]``, and name those that were left uncorrected."""
    table = []
    for column, found in zip(columns, verdicts, strict=True):
        labels = read_labels(adata, column)
        sizes = np.bincount(labels.codes[rows])
        table += [(column, labels.categories[c], sizes[c], found[c]) for c in sorted(found)]
        if left := [labels.categories[c] for c in sorted(found) if found[c] == "uncorrected"]:
            logging.warning(
                f"{len(left):,} of {len(found):,} batches of {column!r} were left uncorrected "
                f"({listed(left, 5)}): they share too few populations with the others to tell a "
                f"batch effect from a cell type. See uns[{key!r}]['batches']."
            )
    if table:
        stored = pd.DataFrame(table, columns=["column", "batch", "n_cells", "verdict"])
        adata.uns[key]["batches"] = stored.astype(
            {"column": object, "batch": object, "verdict": object}
        )
