from __future__ import annotations

from collections.abc import Iterable
from typing import get_args

import numpy as np
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.entry import public
from .._anndata.labelled import read_labelled
from .._anndata.labels import read_labels
from .._anndata.rankings import ranking
from .._anndata.stored import StoredFit
from .._expression.specificity import RankBy, specificity
from .._expression.values import Values
from .._sccfib.accounting import information_shares
from .._taxonomy.splits import gene_rows
from .._threads import thread_budget


@public
def gene_information(
    adata: AnnData,
    groupby: str = "sccfib",
    *,
    groups: str | Iterable[str] = "all",
    reference: str = "rest",
    rank_by: RankBy = "bits",
    n_splits: int = 0,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    mask_obs: Mask = None,
    key_added: str = "gene_information",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Rank the genes that set groups of cells apart, for scanpy's plots and for naming.

    In bits, a gene's score is its exact share of the information that the groups keep. The shares
    of all genes and groups add up to I(T; genes), and a gene that a group expresses less than
    average has a negative one. For markers to annotate from, pass `rank_by="specificity"`.

    The ranking describes these cells. It is no test across donors or other replicates.

    Parameters
    ----------
    groupby
        Any column of labels: scx's, Leiden's, curated ones, or conditions.
    groups
        The groups to rank genes for. The rest that each is set against still holds all the others.
    reference
        A group to set each of the others against, in place of the rest.
    rank_by
        The score: `"bits"`, or the `"specificity"` by which :func:`scx.get.markers` lists genes.
    n_splits
        Also list the genes behind this many splits from the top of a stored merge tree.
    mask_var
        The genes to score. By default all, with those that the groups' fit masked listed last.
    mask_obs
        The cells to compare, such as those of one type when `groupby` holds conditions.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `uns["gene_information"]` in the layout of
    :func:`scanpy.tl.rank_genes_groups`, with NaN for p-values. Its `"bits"` is the total over all
    groups, or with a `reference` over that and `groups`. With `n_splits`, its table of `"splits"`
    has up to ten genes for each of a split's two groups.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.gene_information(adata, "cell_type", rank_by="specificity")
    >>> best = adata.uns["gene_information"]["names"]["type 1"][0]
    >>> adata.var.loc[best, "marker_of"]
    'type 1'
    >>> scx.tl.gene_information(adata, "cell_type", groups=["type 2"], reference="type 0")
    >>> adata.uns["gene_information"]["names"].dtype.names
    ('type 2',)
    """
    started = logging.info("computing gene information")
    arguments.check_target(adata, key_added, copy=copy)
    arguments.one_of("rank_by", rank_by, get_args(RankBy))
    arguments.whole_number("n_splits", n_splits, 0)
    wanted = _wanted(groups, reference)
    _places(wanted, reference, list(read_labels(adata, groupby).categories), f"obs[{groupby!r}]")
    fit = StoredFit.find(adata, groupby) if n_splits else None
    with thread_budget(n_jobs):
        cells = read_labelled(
            adata,
            groupby,
            fit,
            layer=layer,
            use_raw=use_raw,
            values=values,
            mask_var=mask_var,
            mask_obs=mask_obs,
        )
        shown, against = _places(wanted, reference, cells.names, "the groups of the chosen cells")
        bits, total = _bits(cells.summary.shares, shown, against)
        scores = bits if rank_by == "bits" else specificity(cells.summary, against)
        columns = cells.source.expression.columns[cells.source.candidates]
        result = ranking(
            adata, "gene_information", groupby, cells, scores, columns, against=against, shown=shown
        )
        result["params"]["rank_by"], result["bits"] = rank_by, total
        if fit is not None:
            splits = fit.split_genes(cells.source, n_splits, 10, cells.allowed, rank_by)
            grouping = fit.grouping()
            result["splits"] = gene_rows(splits, cells.var.index, grouping.of_leaf, grouping.names)
    adata = adata.copy() if copy else adata
    adata.uns[key_added] = result
    logging.info("    finished", time=started, deep=f"added uns[{key_added!r}]")
    return adata if copy else None


def _wanted(groups: str | Iterable[str], reference: str) -> list[str] | None:
    """The names in ``groups`` but the reference's, or None for all."""
    if isinstance(groups, str) and groups == "all":
        return None
    several = isinstance(groups, Iterable) and not isinstance(groups, str)
    names = dict.fromkeys(map(str, groups if several else [groups]))
    if not (wanted := [name for name in names if reference == "rest" or name != str(reference)]):
        raise ValueError(f"groups names no group to set against reference={reference!r}. Name one.")
    return wanted


def _places(
    wanted: list[str] | None, reference: str, names: list[str], where: str
) -> tuple[list[int], int | None]:
    """Where in ``names`` the groups to rank are, and the reference."""

    def place(argument: str, name: str) -> int:
        arguments.require(argument, name, names, where)
        return names.index(name)

    against = None if reference == "rest" else place("reference", str(reference))
    shown = [place("groups", name) for name in wanted or names]
    return [group for group in shown if group != against], against


def _bits(sums: np.ndarray, shown: list[int], against: int | None) -> tuple[np.ndarray, float]:
    """Groups by genes, and the total. Against one group, each other makes a pair with it."""
    if against is None:
        bits = information_shares(sums)
        return bits, float(bits.sum())
    bits = np.zeros_like(sums)
    for group in shown:
        bits[group] = information_shares(sums[[group, against]])[0]
    return bits, float(information_shares(sums[[*shown, against]]).sum())
