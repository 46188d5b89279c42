"""Find what a reference knows of a column of labels: in a fit, trained before, or in its matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from anndata import AnnData

from .._model.genes import ModelGenes
from .._transfer.labeller import Calibration, Labeller, from_components, from_profiles
from .._transfer.recipe import RECIPES
from .._transfer.reference import Reference
from .arguments import require
from .containers import layer_names, main_matrix
from .inputs import MIN_CELLS
from .labels import read_labels
from .source import ChosenMatrix, choose_matrix, genes_only
from .stored import StoredFit, models_in
from .stored_form import TrainedReference, holds_reference, read_entries

_MOST_TYPES = 500


@dataclass(frozen=True)
class Teacher:
    """The labels to carry over, and what they are learned from."""

    column: str
    names: list[str]
    #: None for a fit that has neither profiles nor its matrix.
    reference: Reference | None
    #: The label of each group of the profiles, or -1.
    of_group: np.ndarray
    #: The fit whose embedding new cells are mapped into, and whether the labels are its clusters.
    fit: StoredFit | None
    are_clusters: bool
    #: The matrix that was trained on, if that happened just now.
    source: ChosenMatrix | None = None

    @property
    def genes(self) -> ModelGenes:
        if self.reference is not None:
            return self.reference.genes
        assert self.fit is not None
        return self.fit.model.genes

    def other_features_in(self, query: AnnData) -> np.ndarray | None:
        """A mask of the antibodies and the like that the labels were found on, if any."""
        if self.fit is None or not self.are_clusters or self.source is not None:
            return None
        asked = query.var_names.isin(self.fit.record.source["other_features"])
        return asked if asked.any() else None

    def labeller(self, present: np.ndarray) -> tuple[Labeller, Calibration]:
        recipe = RECIPES["scx"]
        if self.reference is not None:
            return from_profiles(
                self.genes, self.reference.profiles, self.of_group, present, recipe
            )
        assert self.fit is not None
        model = self.fit.model
        return from_components(
            model.genes, model.projection, model.sample, self.of_group, present, recipe
        )


def reference_key(groupby: str) -> str:
    return f"{groupby}_reference"


def find_teacher(adata: AnnData, key: str | None, groupby: str | None) -> Teacher:
    has_fit = key is not None or "sccfib" in models_in(adata)
    if groupby is None and not has_fit:
        raise KeyError(
            "The reference has no result of scx.tl.sccfib. Pass groupby to name its column of "
            "labels, or key to name another stored result."
        )
    fit = StoredFit.find(adata, key or "sccfib") if has_fit else None
    column = groupby or key or "sccfib"
    has_matrix = main_matrix(adata) is not None or adata.raw is not None or bool(layer_names(adata))

    if holds_reference(adata.uns.get(reference_key(column))):
        trained = read_entries(
            TrainedReference, adata.uns, reference_key(column), "train_reference"
        )
        if _is_current(trained, adata, column, has_matrix=has_matrix):
            of_group = np.arange(len(trained.names))
            return Teacher(column, list(trained.names), trained.reference, of_group, fit, False)

    require("groupby", column, adata.obs.columns, "reference.obs")
    grouping = None if fit is None else fit.grouping_if_whole(column)
    if fit is not None and grouping is not None:
        # Unless the fit was named, it must not hide the labels of cells that it left out.
        hides = key is None and has_matrix and adata.obs[column][fit.leaves < 0].notna().any()
        grouping = grouping if grouping.names and not hides else None
    if fit is not None and grouping is not None:
        model = fit.model
        if model.profiles is not None:
            known = Reference(model.genes, model.projection, model.profiles)
            return Teacher(column, grouping.names, known, grouping.of_leaf, fit, True)
        if not has_matrix:
            return Teacher(column, grouping.names, None, grouping.of_leaf, fit, True)
    if not has_matrix:
        raise ValueError(
            f"The reference has no matrix to learn obs[{column!r}] from, and nothing stored for "
            f"those labels. Run scx.tl.train_reference(reference, {column!r}) before dropping X."
        )
    labels = read_labels(adata, column) if grouping is None else grouping.labels
    earlier = None if fit is None else genes_only(fit.record.source)
    source = read_reference_cells(adata, labels, column, earlier=earlier)
    names, reference = train(source, labels, source.candidates)
    of_group, are_clusters = np.arange(len(names)), grouping is not None
    return Teacher(column, names, reference, of_group, fit, are_clusters, source)


def read_reference_cells(
    adata: AnnData, labels: pd.Categorical, column: str, **reading: Any
) -> ChosenMatrix:
    rows = np.flatnonzero(labels.codes >= 0)
    if len(labels.categories) > min(_MOST_TYPES, max(len(rows) / 2, 1)):
        raise ValueError(
            f"obs[{column!r}] has {len(labels.categories):,} labels for {len(rows):,} cells. "
            f"Name a column of at most {_MOST_TYPES} cell types, with several cells each."
        )
    source = choose_matrix(adata, rows, **reading) if len(rows) >= MIN_CELLS else None
    if source is None or source.expression.n_cells < MIN_CELLS:
        raise ValueError(
            f"Fewer than {MIN_CELLS} cells have expression and a label in obs[{column!r}]. "
            "Label more of the reference."
        )
    return source


def train(
    source: ChosenMatrix, labels: pd.Categorical, candidates: np.ndarray
) -> tuple[list[str], Reference]:
    labels = labels[source.expression.rows].remove_unused_categories()
    genes, types = np.asarray(source.var.index, object), labels.codes.astype(int)
    return list(labels.categories), Reference.train(source.expression, genes, candidates, types)


def checksum(labels: pd.Categorical) -> int:
    return crc32(
        labels.codes.astype(np.int32).tobytes(), crc32("\n".join(labels.categories).encode())
    )


def _is_current(
    trained: TrainedReference, adata: AnnData, column: str, *, has_matrix: bool
) -> bool:
    """Without a matrix, a file may well hold only some of the cells, or none."""
    if column not in adata.obs:
        return True
    labels = read_labels(adata, column)
    if checksum(labels) == trained.checksum:
        return True
    return not has_matrix and bool(labels.categories.isin(trained.names).all())
