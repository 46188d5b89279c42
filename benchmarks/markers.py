"""Whether markers are specific and classify well, and whether clusters get the right names."""

from itertools import product

import numpy as np
import pandas as pd
from common import (
    ACCURACY_SET,
    BATCH_SET,
    TRUTH,
    check,
    is_logged,
    load,
    log_normalised,
    parse,
    rank_by_wilcoxon,
    run_parts,
    show,
    study_of,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import scx
from scx._anndata.labelled import read_labelled

WITH_SYMBOLS = [
    "yan", "deng", "darmanis", "pollen_300", "baron_mouse", "paul15", "pbmc3k", "pbmc_facs",
    "kang_ctrl", "kang_ifnb_2800", "pbmc_3chemistries", "moncada_pdac", "vangalen_aml",
    "snareseq_cortex",
]  # fmt: skip
HOUSEKEEPING = r"(?i)(RP[SL]\d+[AXYL]?\d?|RPLP\d|RPSA)$|MT-"
COLUMNS = (TRUTH, "sccfib", "sccfib_fine")
_SHARED = {
    "CD14+ Mono": ["CD14", "LYZ"],
    "B": ["MS4A1"],
    "CD8 T": ["CD8A"],
    "FCGR3A+ Mono": ["FCGR3A", "MS4A7"],
    "NK": ["GNLY", "NKG7"],
    "DC": ["FCER1A", "CST3"],
    "Platelet": ["PPBP"],
}
TUTORIAL_MARKERS = {
    "scanpy": {"CD4 T": ["IL7R"], **_SHARED},
    "Seurat": {"Naive CD4 T": ["IL7R", "CCR7"], "Memory CD4 T": ["IL7R", "S100A4"], **_SHARED},
}


def clustered(folder, name, seed=0):
    adata = load(folder, name)
    by_batch = name in (*BATCH_SET, "vangalen_aml")
    scx.tl.sccfib(adata, batch_key="batch" if by_batch else None, rng=seed)
    return adata


def halves(adata):
    """Every other cell of each type that is large enough to score, and the rest, normalised."""
    sizes = adata.obs[TRUTH].value_counts()
    adata = adata[adata.obs[TRUTH].isin(sizes.index[sizes >= min(10, sizes.median())])].copy()
    adata = adata if is_logged(adata) else log_normalised(adata)
    first = adata.obs.groupby(TRUTH).cumcount().to_numpy() % 2 == 0
    return adata[first].copy(), adata[~first].copy()


def f1_from(genes, train, test):
    known, new = (part[:, np.unique(genes)].to_df() for part in (train, test))
    found = LogisticRegression().fit(known, train.obs[TRUTH]).predict(new)
    return f1_score(test.obs[TRUTH], found, average="macro")


def wilcoxon_f1(train, test):
    names = train.uns[rank_by_wilcoxon(train, TRUTH)]["names"]
    return f1_from(np.array(names[:3].tolist()), train, test)


def specific(args):
    rows = {}
    for name in WITH_SYMBOLS:
        adata = clustered(args.data, name)
        rows[name] = {
            f"{column}, {by}": scx.get.markers(adata, column, rank_by=by)["gene"]
            .str.match(HOUSEKEEPING)
            .mean()
            for by, column in product(("specificity", "bits"), COLUMNS)
        }
        if name == "vangalen_aml":
            for by in ("specificity", "bits"):
                table = scx.get.markers(adata, n_genes=None, rank_by=by)
                table["rank"] = table.groupby("cluster").cumcount() + 1
                rank = table[table["gene"] == "CD34"].nlargest(1, "expressing")["rank"].item()
                print(f"By {by}, CD34 ranks {rank} in the cluster that has it most often.")
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    show("Ribosomal or mitochondrial, of the top ten genes", table)
    shares = table.filter(like="specificity")
    check("ribosomal or mitochondrial, mean", shares.loc["mean"].max(), high=0.02)
    check("ribosomal or mitochondrial, worst dataset", shares.max(axis=None), high=0.02)


def classifying(args):
    rows = {}
    for name in ACCURACY_SET:
        train, test = halves(load(args.data, name))
        rows[name] = {
            by: f1_from(scx.get.markers(train, TRUTH, n_genes=3, rank_by=by)["gene"], train, test)
            for by in ("specificity", "bits")
        } | {"Wilcoxon": wilcoxon_f1(train, test)}
    table = pd.DataFrame(rows).T
    table.loc["mean"] = means = table.mean()
    show("F1 on other cells, from three genes a type", table)
    check("F1 behind Wilcoxon's", means["Wilcoxon"] - means["specificity"], high=0.04)


def rival_genes(cells, n_genes, by_level, background, size_power, ratio_power):
    """The top genes by one of the formulas that specificity was chosen from."""
    summary = cells.summary
    inside = (by_level * summary.logged + (1 - by_level) * summary.detected) / summary.sizes[
        :, None
    ]
    weights = summary.sizes[:, None] ** size_power
    outside = ((weights * inside).sum(axis=0) - weights * inside) / (weights.sum() - weights)
    ratio = np.log((inside + background) / (outside + background))
    scores = (inside - outside) * np.abs(ratio) ** ratio_power
    return cells.var.index[np.argsort(-scores, axis=1, kind="stable")[:, :n_genes].ravel()]


def formula(args):
    """Leave out each study, and take the best F1 of the formulas that keep the others specific."""
    grid = list(product((0, 0.5, 1), (0.01, 0.03, 0.1), (0, 0.5, 1), (1, 2)))
    behind, shares = {}, {}
    for name in ACCURACY_SET:
        train, test = halves(load(args.data, name))
        cells, peer = read_labelled(train, TRUTH, None), wilcoxon_f1(train, test)
        behind[name] = [peer - f1_from(rival_genes(cells, 3, *rule), train, test) for rule in grid]
    for name in WITH_SYMBOLS:
        adata = clustered(args.data, name)
        levels = [read_labelled(adata, column, None) for column in COLUMNS]
        shares[name] = [
            max(rival_genes(cells, 10, *rule).str.match(HOUSEKEEPING).mean() for cells in levels)
            for rule in grid
        ]
    behind, shares, rows = pd.DataFrame(behind), pd.DataFrame(shares), {}
    for name in behind:
        lag, share = (
            table[[other for other in table if study_of(other) != study_of(name)]]
            for table in (behind, shares)
        )
        excess = (share.max(axis=1) - 0.02).clip(lower=0)
        best = lag.mean(axis=1)[excess == excess.min()].idxmin()
        rows[name] = {
            "level, background, size power, ratio power": str(grid[best]),
            "F1 behind Wilcoxon's": behind.at[best, name],
            "ribosomal or mitochondrial": shares.at[best, name] if name in shares else np.nan,
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    show("The formula that the other studies choose", table)
    check("F1 behind Wilcoxon's, studies left out", table.iloc[:, 1].mean(), high=0.04)
    check("ribosomal or mitochondrial, studies left out", table.iloc[:, 2].mean(), high=0.02)


def names_of(adata, markers, truth):
    """How many fine clusters over 30 cells get a wrong name, and what share of cells get one."""
    scx.tl.gene_information(adata, "sccfib_fine", rank_by="specificity")
    counts = pd.crosstab(adata.obs["sccfib_fine"], truth)
    names = scx.metrics.ranking_overlap(adata, "gene_information", markers).names[counts.index]
    sizes, named = counts.sum(axis=1), names.notna().to_numpy()
    wrong = named & (names.to_numpy(object) != counts.idxmax(axis=1).to_numpy(object))
    return {
        "clusters": (sizes > 30).sum(),
        "wrong": (sizes[wrong] > 30).sum(),
        "cells named": sizes[named].sum() / sizes.sum(),
    }


def naming(args):
    rows = {}
    for seed in range(5):
        adata = clustered(args.data, "pbmc3k", seed)
        for source, markers in TUTORIAL_MARKERS.items():
            truth = adata.obs[TRUTH].map(lambda name, m=markers: name if name in m else "CD4 T")
            rows[f"{source}, seed {seed}"] = names_of(adata, markers, truth)
    table = pd.DataFrame(rows).T
    show("Naming the fine clusters of pbmc3k with each tutorial's markers", table)
    check("wrong names, all seeds", table["wrong"].sum(), high=0)
    for source in TUTORIAL_MARKERS:
        named = table["cells named"].filter(like=source)
        check(f"cells named by {source}'s markers, default seed", named.iloc[0], 0.9)
        check(f"cells named by {source}'s markers, mean of seeds", named.mean(), 0.9)


def naming_elsewhere(args):
    """Three markers a type come from half of the cells, and name the clusters of the other half."""
    cases = {"every type is there": {}, "every third type has no cells": {}}
    for name in ACCURACY_SET:
        train, test = halves(load(args.data, name))
        genes = train.uns[rank_by_wilcoxon(train, TRUTH)]["names"]
        markers = {kind: genes[kind][:3] for kind in genes.dtype.names}
        absent = test.obs[TRUTH].isin(test.obs[TRUTH].value_counts().index[2::3])
        for rows, cells in zip(cases.values(), (test, test[~absent].copy()), strict=True):
            scx.tl.sccfib(cells)
            rows[name] = names_of(cells, markers, cells.obs[TRUTH])
    for case, rows in cases.items():
        table = pd.DataFrame(rows).T
        table.loc["all"] = [*table.iloc[:, :2].sum(), table["cells named"].mean()]
        show(f"Naming fine clusters with three Wilcoxon genes a type: {case}", table, 2)


PARTS = {part.__name__: part for part in (specific, classifying, formula, naming, naming_elsewhere)}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS))
    run_parts(PARTS, arguments.only, arguments)
