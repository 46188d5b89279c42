"""Which features are genes, and what they are called."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd
from anndata import AnnData

from .._expression.values import UnusableValuesError

NO_FEATURES = np.empty(0, object)
# anndata's old way of concatenating adds "-0", "-1" and so on to the names of columns.
_KIND_COLUMN = re.compile(r"(feature[_. ]?(bio)?types?|type|modality)(-\d+)?", re.IGNORECASE)
_NOT_GENES = re.compile(
    "antibod|antigen|hashtag|multiplex|crispr|guide|peak|codeword|falsecode|spike|negprb"
    "|(negative|genomic|system).?(control|probe)|control.probe|protein.expression"
    "|^(adt|hto|atac|prot|proteins?|custom|blank|negative)$",
    re.IGNORECASE,
)
_GENES = re.compile("gene|rna|gex|coding|^(nan|none|unknown|)$", re.IGNORECASE)


def raw_var(adata: AnnData) -> pd.DataFrame:
    """``.raw.var``, by name also where a converter left row numbers and put the names aside."""
    var = adata.raw.var
    if not _are_numbers(var.index) or var.index.isin(adata.var_names).any():
        return var
    for column in sorted(var.columns, key=lambda name: name != "_index"):
        names = pd.Index([_text(name) for name in var[column]], dtype=object)
        if column == "_index" or adata.var_names.isin(names).mean() > 0.5:
            return var.set_axis(names)
    return var


def gene_columns(
    var: pd.DataFrame, main_var: pd.DataFrame, asked: np.ndarray | None, fitted: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The columns of ``var`` to read, and the names of those that are not genes.

    Other features join the genes if only they are ``asked`` for. After a fit, ``fitted`` names
    those that it read.
    """
    kinds = _other_kinds(var)
    if var is not main_var and _kind_columns(main_var):
        # .raw may have been set before the features were marked or relabelled.
        marked = _other_kinds(main_var)[~main_var.index.duplicated()]
        kinds = kinds.mask(var.index.isin(marked.index), marked.reindex(var.index).to_numpy())
    other = kinds.notna().to_numpy()
    if asked is not None and other[asked].all():
        joining = asked
    else:
        joining = other & var.index.isin([] if fitted is None else fitted)
    if joining.any():
        return np.flatnonzero(~other | joining), np.asarray(var.index[joining], object)
    if other.all():
        raise ValueError(
            f"var marks no feature as a gene, only as {', '.join(kinds.unique())}. To cluster on "
            "those, choose them with mask_var."
        )
    unwanted = other if asked is None else other & asked
    if unwanted.any() and fitted is None:
        warnings.warn(
            f"Leaving out {unwanted.sum():,} features that are not genes "
            f"({', '.join(kinds[unwanted].unique())}). To use them beside the genes, relabel them "
            "'Gene Expression' in var; to use them alone, choose only them with mask_var.",
            stacklevel=2,
        )
    return np.flatnonzero(~other), NO_FEATURES


def find_genes(present: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Match by name, and repeated names by their order of appearance."""

    def numbered(names: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([names, names.to_series().groupby(level=0).cumcount()])

    repeats = not (present.is_unique and wanted.is_unique)
    columns = (
        numbered(present).get_indexer(numbered(wanted)) if repeats else present.get_indexer(wanted)
    )
    if (columns < 0).any():
        raise UnusableValuesError(
            f"lacks {(columns < 0).sum():,} genes that it had when it was clustered, such as "
            f"{wanted[columns < 0][0]!r} (restore them, or run the clustering again)"
        )
    if repeats and (np.diff(columns) < 0).any():
        raise UnusableValuesError(
            "has repeated gene names and a new order, so its genes cannot be matched "
            "(call var_names_make_unique, and run the clustering again)"
        )
    return columns


def _kind_columns(var: pd.DataFrame) -> list[str]:
    return [column for column in var.columns if _KIND_COLUMN.fullmatch(str(column))]


def _other_kinds(var: pd.DataFrame) -> pd.Series:
    """What each feature is marked as, where that is not a gene."""
    kinds = np.full(len(var), None, object)
    for column in _kind_columns(var):
        codes, found = pd.factorize(var[column])
        names = [_text(name) for name in found]
        # Beside 10x's own word for genes, any word that does not suggest one marks something else.
        closed = "Gene Expression" in names
        for code, name in enumerate(names):
            if _NOT_GENES.search(name) or (closed and not _GENES.search(name)):
                kinds[codes == code] = name
    return pd.Series(kinds, var.index, object)


def _are_numbers(names: pd.Index) -> bool:
    return all(str(name).isdigit() for name in names)


def _text(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)
