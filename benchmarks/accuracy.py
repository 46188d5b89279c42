"""Accuracy with one set of defaults, beside scanpy's Leiden. True labels are used only to score."""

import json
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import (
    ACCURACY_SET,
    TRUTH,
    check,
    leiden_labels,
    leiden_with_count,
    load,
    n_types,
    parse,
    quieten,
    rarest_f1,
    run_parts,
    scanpy_components,
    scanpy_neighbors,
    score,
    show,
    study_of,
)
from evidence_rule import rules_without_each_study, training_cases, whole_cases
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import scx
from scx._anndata.stored import StoredFit
from scx._sccfib.recipe import SccfibRecipe
from scx._sparse import one_hot
from scx._taxonomy.strength import Powers

SCORES = ["type F1", "named F1", "ARI", "n_clusters"]
#: The least mean score of sccfib, by row and column.
TARGETS = {
    ("default", "type F1"): 0.70,
    ("default", "named F1"): 0.65,
    ("default", "ARI"): 0.63,
    ("true count", "type F1"): 0.725,
    ("fine", "named F1"): 0.76,
}


@contextmanager
def using(recipe):
    # Patched by name, as a worker process would get its own copy of an imported dict.
    with patch.dict("scx._sccfib.recipe.RECIPES", scx=recipe):
        yield


def with_taxonomy(**changes):
    return SccfibRecipe(taxonomy=replace(SccfibRecipe().taxonomy, **changes))


def each_dataset(args, run, *more):
    def quietly(name):
        quieten()
        return run(args, name, *more)

    runs = map(delayed(quietly), ACCURACY_SET)
    return pd.DataFrame([row for rows in Parallel(args.workers)(runs) for row in rows])


def shuffled(adata, seed):
    """Each seed after the first also sees the cells in another order."""
    return adata[np.random.default_rng(seed).permutation(adata.n_obs) if seed else ...].copy()


def confidence_auroc(adata, key):
    majority = pd.crosstab(adata.obs[key], adata.obs[TRUTH]).idxmax(axis=1)
    right = majority[adata.obs[key]].to_numpy() == adata.obs[TRUTH].to_numpy()
    return np.nan if right.all() else roc_auc_score(right, adata.obs[f"{key}_confidence"])


def lineage_f1s(adata, lineages, key="sccfib"):
    """For each lineage, the F1 of the tree's best node."""
    fit, sizes = StoredFit.find(adata, key), np.bincount(adata.obs[f"{key}_leaf"])
    for types in lineages.values():
        inside = one_hot(fit.leaves).T @ adata.obs[TRUTH].isin(types).to_numpy(float)
        yield (2 * fit.tree.totals(inside) / (fit.tree.totals(sizes) + inside.sum())).max()


def start_scores(adata, method):
    """Of the clusters that the method started from, which cover its sample of the cells."""
    sample = StoredFit.find(adata, method).model.sample
    found = pd.Series(sample.start, map(bytes, sample.components))
    adata.obs["start"] = found[list(map(bytes, adata.obsm["X_sccfib"]))].to_numpy()
    return score(adata, "start")


def scx_rows(args, name, method, label):
    adata, earlier = load(args.data, name), None
    lineages = json.loads((args.data / "lineages.json").read_text()).get(name, {})
    for seed in range(args.seeds):
        cells, fit = shuffled(adata, seed), getattr(scx.tl, method)
        base = {"dataset": name, "method": label}
        fit(cells, rng=seed)
        labels = cells.obs[method][adata.obs_names]
        repeat = np.nan if earlier is None else adjusted_rand_score(earlier, labels)
        extras, earlier = {"repeat": repeat, "AUROC": confidence_auroc(cells, method)}, labels
        yield {**base, "level": "default", **score(cells, method), **extras}
        if method == "sccfib":
            yield {**base, "level": "before draw/merge", **start_scores(cells, method)}
            for level in ("broad", "fine"):
                key = f"sccfib_{level}"
                extras = {"AUROC": confidence_auroc(cells, key)}
                yield {**base, "level": level, **score(cells, key), **extras}
            for f1 in lineage_f1s(cells, lineages):
                yield {**base, "level": "tree", "lineage F1": f1}
        fit(cells, n_types(adata), rng=seed)
        yield {**base, "level": "true count", **score(cells, method)}


def leiden_rows(args, name, fine_count):
    adata = load(args.data, name)
    work = scanpy_components(adata)
    scanpy_neighbors(work)
    for seed in range(args.seeds):
        for level, labels in {
            "default": leiden_labels(work, seed),
            "true count": leiden_with_count(work, n_types(adata), seed),
            "fine": leiden_with_count(work, fine_count, seed),
        }.items():
            adata.obs["leiden"] = labels
            yield {"dataset": name, "method": "leiden", "level": level, **score(adata, "leiden")}


def run_dataset(args, name, rules):
    rows = [row for method in args.methods for row in scx_rows(args, name, method, method)]
    with using(with_taxonomy(rule=rules[study_of(name)])):
        rows += scx_rows(args, name, "sccfib", "sccfib, study left out")
    fine = [
        row["n_clusters"] for row in rows if (row["method"], row["level"]) == ("sccfib", "fine")
    ]
    return [*rows, *leiden_rows(args, name, round(np.mean(fine)))]


def main_table(args):
    table = each_dataset(args, run_dataset, rules_without_each_study(training_cases(args.data)))
    by_dataset = table.groupby(["level", "method", "dataset"], sort=False).mean()
    means = by_dataset.groupby(["level", "method"], sort=False).mean().drop("tree")
    show("Means", means[[*SCORES, "repeat", "AUROC"]].reset_index().set_index("level"))
    columns = {
        f"{method} {measure}": by_dataset.loc["default", method][measure]
        for measure in SCORES
        for method in ("leiden", "sccfib")
    }
    show("The default level", pd.DataFrame(columns), 2)
    lineages = table.groupby("method")["lineage F1"].mean().dropna()
    show("Lineages", lineages)

    ours = means.xs("sccfib", level="method")
    for (level, measure), target in TARGETS.items():
        check(f"{level}: {measure}", ours.loc[level, measure], target)
    check("fine: clusters", ours.loc["fine", "n_clusters"], high=32)
    lead = ours.loc["fine", "named F1"] - means.loc[("fine", "leiden"), "named F1"]
    check("fine: named F1 over Leiden's at the same count", lead, 0.06)
    check("lineage F1", lineages["sccfib"], 0.935)
    for measure in SCORES[:3]:
        gain = ours.loc["default", measure] - ours.loc["before draw/merge", measure]
        check(f"{measure} gained by draw/merge", gain, 0)
    for method in args.methods:
        default = means.loc["default", method]
        check(f"{method}: agreement of seeds on shuffled cells", default["repeat"], 0.9)
        check(f"{method}: confidence AUROC", default["AUROC"], 0.8)


def ablations():
    def embedding(**changes):
        return SccfibRecipe(embedding=replace(SccfibRecipe().embedding, **changes))

    def strength(**changes):
        return with_taxonomy(powers=Powers(**changes))

    return {
        "the defaults": SccfibRecipe(),
        "genes by dispersion, unscaled": embedding(gene_score="dispersion", even_genes=False),
        "deep and shallow cells weigh unequally": embedding(equal_cells=False),
        "components not scaled by their signal": embedding(emphasis=0),
        "no constant component": embedding(lift=0),
        "Network Enhancement on the graph": embedding(enhance=True),
        "one over-clustering, not two": with_taxonomy(resolutions=(6,)),
        "four over-clusterings": with_taxonomy(resolutions=(4, 5.5, 7, 9)),
        "no markers": strength(markers=0),
        "no fold change": strength(fold_change=0),
        "no distance": strength(distance=0),
        "no gap": strength(gap=0),
        "no size": strength(size=0),
        "genes alone (alpha 1)": SccfibRecipe(alpha=1),
        "the paper's alpha and beta": SccfibRecipe(alpha=0.7, beta=8),
    }


def run_ablation(args, name, recipe, rules):
    taxonomy = replace(recipe.taxonomy, rule=rules[study_of(name)])
    with using(replace(recipe, taxonomy=taxonomy)):
        return list(scx_rows(args, name, "sccfib", "sccfib"))


def ablation_table(args):
    """A variant changes the scale of the measures, so each gets rules of its own."""
    rows, args.seeds = {}, 1
    for variant, recipe in ablations().items():
        with using(recipe):
            rules = rules_without_each_study(whole_cases(args.data))
        means = each_dataset(args, run_ablation, recipe, rules).groupby("level")[SCORES].mean()
        rows[variant] = {**means.loc["default"], "true count": means.loc["true count", "type F1"]}
    show("Ablations of sccfib, with studies left out, one seed", pd.DataFrame(rows).T)


def rare_table(args):
    cases = {
        "40 Jurkat cells": load(args.data, "jurkat_rare_log"),
        "0.2% of 50,000, one other type": scx.datasets.simulate(50_000, n_types=[0.998, 0.002]),
        "0.2% of 50,000, three others": scx.datasets.simulate(
            50_000, n_types=[0.5, 0.3, 0.198, 0.002]
        ),
    }
    for case, adata in cases.items():
        for method in args.methods:
            getattr(scx.tl, method)(adata)
            check(f"{method}: F1 of {case}", rarest_f1(adata, method), 0.95)


PARTS = {"main": main_table, "ablations": ablation_table, "rare": rare_table}

if __name__ == "__main__":
    arguments = parse(__doc__, tuple(PARTS), seeds=3, workers=1, methods=["sccfib", "igclaps"])
    run_parts(PARTS, arguments.only, arguments)
