"""Labelling new cells: accuracy, new types, calibration, speed against CellTypist, and memory.

CellTypist needs scikit-learn 1.7, so `--celltypist` names a Python that has it.
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import TRUTH, check, load, log_normalised, parse, run_parts, show, timed
from scale import atlas, isolated, peak_gigabytes
from sklearn.metrics import f1_score, roc_auc_score

import scx
from scx._transfer.recipe import RECIPES

TRANSFER_SET = [
    "kang_ifnb_2800", "cellbench_3cl", "cellbench_rnamix", "baron_mouse", "pbmc_3chemistries",
    "vangalen_aml", "snareseq_cortex", "pbmc_facs", "moncada_pdac", "zeisel",
]  # fmt: skip
# No choice in the method was made with these in view.
UNSEEN = ["deng", "pollen_300", "young_top2000", "pbmc4k_top2000", "zhengmix8eq_500"]
T_CELLS = ["Naive CD4 T", "Memory CD4 T", "CD8 T"]
UNRELATED = ["B", "CD14+ Mono", "FCGR3A+ Mono"]

CELLTYPIST = """
import sys, time, anndata, celltypist
reference, query = map(anndata.read_h5ad, sys.argv[1:3])
started = time.perf_counter()
model = celltypist.train(reference, "cell_type", feature_selection=reference.n_vars > 3000)
labels = celltypist.annotate(query, model).predicted_labels["predicted_labels"]
print(time.perf_counter() - started)
labels.to_csv(sys.argv[3])
"""


def split(folder, name):
    """The first batch, or every other batch of many, or every other cell; and the rest."""
    adata = load(folder, name)
    if "batch" in adata.obs:
        batches = sorted(adata.obs["batch"].unique())
        first = adata.obs["batch"].isin(batches[::2] if len(batches) > 3 else batches[:1])
    else:
        first, adata.obs["batch"] = np.arange(adata.n_obs) % 2 == 0, "one"
    return adata[first].copy(), adata[~first].copy()


def halves(adata, seed):
    first = np.random.default_rng(seed).random(adata.n_obs) < 0.5
    return adata[first].copy(), adata[~first].copy()


def among(adata, types, keep=True):
    return adata[adata.obs[TRUTH].isin(types) == keep].copy()


def scored_types(reference, query):
    known, asked = (adata.obs[TRUTH].value_counts() for adata in (reference, query))
    return [name for name in asked.index if asked[name] >= 10 and known.get(name, 0) >= 5]


def predict(query, reference, **options):
    scx.tl.predict(query, reference, **{"groupby": TRUTH, "key_added": "new"} | options)
    return query.obs


def f1(reference, query, labels):
    truth, types = query.obs[TRUTH].astype(str), scored_types(reference, query)
    return f1_score(truth, labels.astype(str), labels=types, average="macro")


def calibration_error(confidence, right):
    bins = np.minimum((confidence * 10).astype(int), 9)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def scores(reference, query, **options):
    obs, types = predict(query, reference, **options), scored_types(reference, query)
    right = obs["new_best"].astype(str) == obs[TRUTH].astype(str)
    row = {
        "F1": f1(reference, query, obs["new_best"]),
        "calibration error": calibration_error(obs["new_confidence"], right),
        "rejected": obs["new"].isna().mean(),
    }
    areas = []
    for name in (types[1], types[max(len(types) // 2, 2)]):
        obs = predict(query, among(reference, [name], keep=False), **options)
        areas.append(roc_auc_score(obs[TRUTH] == name, obs["new_novelty"]))
    return row | {"novelty": np.mean(areas)}


def table_of(folder, names):
    rows = {}
    for name in names:
        pair = split(folder, name)
        with_batches = scores(*pair, batch_key="batch")
        rows[name] = scores(*pair) | {
            f"{measure}, batch_key": with_batches[measure] for measure in ("rejected", "novelty")
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    return table


def transfer(args):
    table = table_of(args.data, TRANSFER_SET)
    show("The transfer set", table)
    mean = table.loc["mean"]
    check("F1", mean["F1"], 0.84)
    check("calibration error", mean["calibration error"], high=0.08)
    check("novelty", mean["novelty"], 0.8)
    check("novelty with batch_key", mean["novelty, batch_key"], 0.8)
    show("Datasets that had no part in the design", table_of(args.data, UNSEEN))


def left_out(args):
    """Vary each parameter, and score every study with the variant that is best on the others."""
    default, pairs = RECIPES["scx"], {name: split(args.data, name) for name in TRANSFER_SET}
    variants = {"the defaults": default} | {
        f"{name} {value}": replace(default, **{name: value})
        for name, values in {
            "n_factors": (5, 40),
            "shrinkage": (0.01, 3),
            "prior_power": (0, 1),
            "blandness": (0, 1),
            "surprise_onset": (2, 100),
            "n_neighbors": (0, 40),
            "own_weight": (0.1, 0.6),
        }.items()
        for value in values
    }
    rows = {}
    for variant, RECIPES["scx"] in variants.items():
        for name, pair in pairs.items():
            rows[variant, name] = scores(*pair, batch_key="batch")
    RECIPES["scx"] = default
    table = pd.DataFrame(rows).T[["F1", "novelty"]]
    means = table.groupby(level=0, sort=False).mean()
    for measure in table:
        wide = table[measure].unstack()
        study = wide.columns.str.split("_").str[0]
        chosen = [wide.loc[:, study != own].mean(axis=1).idxmax() for own in study]
        means.loc["chosen with the study left out", measure] = (
            wide.loc[chosen].to_numpy().diagonal().mean()
        )
    show("One parameter changed, with batch_key", means)


def rejection(args):
    blood, pancreas = (load(args.data, name) for name in ("pbmc3k", "baron_mouse"))
    resting, stimulated = load(args.data, "kang_ctrl"), split(args.data, "kang_ifnb_2800")[1]
    rows = []

    def measure(case, reference, query, new, singly=0, **options):
        rejected, is_new = (
            predict(query, reference, **options)["new"].isna(),
            query.obs[TRUTH].isin(new),
        )
        row = {"case": case, "known": rejected[~is_new].mean(), "new": rejected[is_new].mean()}
        if singly:
            alone = among(query, new)
            row["new, as the whole query"] = (
                predict(alone, reference, **options)["new"].isna().mean()
            )
            row["new, one cell at a time"] = np.mean(
                [
                    predict(alone[[cell]].copy(), reference, **options)["new"].isna().item()
                    for cell in np.linspace(0, alone.n_obs - 1, singly, dtype=int)
                ]
            )
        rows.append(row)

    for seed in range(args.seeds):
        reference, query = halves(blood, seed)
        query = among(query, T_CELLS + UNRELATED)
        measure("T cells of pbmc3k", among(reference, T_CELLS), query, UNRELATED, 30)
        scx.tl.sccfib(reference, restrict_to=(TRUTH, T_CELLS))
        measure(
            "the same, by restrict_to",
            reference,
            query,
            UNRELATED,
            30,
            key="sccfib_R",
            groupby=None,
        )
        reference, query = halves(pancreas, seed)
        measure("baron_mouse without beta", among(reference, ["beta"], False), query, ["beta"], 30)
        shuffled = resting[np.random.default_rng(seed).permutation(resting.n_obs)].copy()
        measure("kang_ctrl, stimulated query", shuffled, stimulated, [], batch_key="batch")
        without = among(shuffled, ["B cells"], False)
        measure("the same without B", without, stimulated, ["B", "B Activated"], batch_key="batch")
    reference, query = split(args.data, "baron_mouse")
    measure(
        "one mouse without beta, the other as query",
        among(reference, ["beta"], False),
        query,
        ["beta"],
    )

    table = pd.DataFrame(rows).groupby("case", sort=False).mean()
    show("Share of cells rejected", table, 2)
    for case, row in table.iterrows():
        across = case in ("kang_ctrl, stimulated query", "the same without B")
        check(f"{case}: known", row["known"], high=0.15 if across else 0.1)
        for kind, share in row.drop("known").dropna().items():
            check(f"{case}: {kind}", share, 0.5 if across else 0.9)


def clusters(args):
    """Cluster half of the cells, and give the others those clusters."""
    rows = {}
    for name in ("pbmc3k", "baron_mouse", "kang_ctrl", "zeisel"):
        adata = load(args.data, name)
        reference, query = halves(adata, 0)
        for method in ("sccfib", "igclaps"):
            getattr(scx.tl, method)(reference)
            without_matrix = ad.AnnData(obs=reference.obs, var=reference.var, uns=reference.uns)
            obs = predict(query, without_matrix, key=method, groupby=None)
            rows[f"{name}, {method}"] = row = {
                "ARI of the fit": scx.metrics.agreement(reference, TRUTH, method)["ARI"].item(),
                "ARI of new cells": scx.metrics.agreement(query, TRUTH, "new_best")["ARI"].item(),
                "rejected": obs["new"].isna().mean(),
            }
            check(f"{name}, {method}: rejected", row["rejected"], high=0.1)
    show("Clusters as the labels", pd.DataFrame(rows).T, 2)


def missing_genes(args):
    rows = {}
    for name in ("pbmc_facs", "moncada_pdac", "baron_mouse"):
        reference, query = split(args.data, name)
        kept = np.random.default_rng(0).random(query.n_vars) < 0.6
        padded = ad.AnnData(query.X.multiply(kept).tocsr(), query.obs, query.var)
        for case, cells in (("all", query), ("60%", query[:, kept].copy()), ("padded", padded)):
            obs = predict(cells, reference)
            rows.setdefault(name, {})[f"F1, {case}"] = f1(reference, query, obs["new_best"])
            rows[name][f"rejected, {case}"] = obs["new"].isna().mean()
    show("Genes that the query lacks", pd.DataFrame(rows).T.sort_index(axis=1), 2)


def speed(args):
    predict(*split(args.data, "cellbench_3cl")[::-1], batch_key="batch")
    rows, paths = {}, [Path(args.scratch) / name for name in ("a.h5ad", "b.h5ad", "labels.csv")]
    for name in TRANSFER_SET:
        reference, query = split(args.data, name)
        seconds = timed(predict, query, reference, batch_key="batch")
        for adata, path in zip((reference, query), paths, strict=False):
            if name == "pbmc_3chemistries":
                adata.X = adata.X.expm1()
                adata.uns.pop("log1p", None)
            log_normalised(adata).write_h5ad(path)
        command = [args.celltypist, "-c", CELLTYPIST, *paths]
        theirs = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        rows[name] = {
            "scx s": seconds,
            "CellTypist s": float(theirs.split()[-1]),
            "CellTypist F1": f1(reference, query, pd.read_csv(paths[2])["predicted_labels"]),
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = mean = table.mean()
    show("Training and labelling", table)
    check("speed-up over CellTypist", mean["CellTypist s"] / mean["scx s"], 10)


def run_backed(path):
    query = ad.read_h5ad(path, backed="r")
    reference = query[:20_000].to_memory()
    scx.tl.train_reference(reference, TRUTH)
    reference = ad.AnnData(obs=reference.obs, var=reference.var, uns=reference.uns)
    predict(query[:30_000].to_memory(), reference, batch_key="batch")
    seconds = timed(predict, query, reference, batch_key="batch")
    right = query.obs["new_best"].astype(str) == query.obs[TRUTH].astype(str)
    rejected = query.obs["new"].isna().mean()
    return {"s": seconds, "peak GB": peak_gigabytes(), "right": right.mean(), "rejected": rejected}


def million(args):
    small, large = (isolated(run_backed, atlas(args, size, 30)) for size in (100_000, 1_000_000))
    show("A backed query", pd.DataFrame({"100,000 cells": small, "a million": large}).T, 2)
    check("time over that of 100,000 cells", large["s"] / small["s"], high=12)
    check("peak GB", large["peak GB"], high=3)


PARTS = {
    part.__name__: part
    for part in (transfer, left_out, rejection, clusters, missing_genes, speed, million)
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        arguments = parse(
            __doc__, tuple(PARTS), seeds=3, scratch=scratch, celltypist=sys.executable
        )
        run_parts(PARTS, arguments.only, arguments)
