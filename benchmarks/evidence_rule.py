"""Fit the rule that gives a split its evidence, and show how it does on studies left out.

True labels say which splits of the training datasets were worth making. The rule never sees the
labels of the data that it is applied to.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import ACCURACY_SET, TRUTH, check, load, parse, run_parts, show, study_of
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from scx._anndata.inputs import FitOptions, read_fit_data
from scx._embedding.cells import embed_cells
from scx._graph.neighbors import unit_rows
from scx._sccfib.recipe import RECIPES
from scx._sparse import one_hot
from scx._taxonomy.evidence import Rule
from scx._taxonomy.leaves import Leaves
from scx._taxonomy.tree import Tree
from scx._threads import thread_budget
from scx.metrics._labels import f1_scores

BY_BATCH = ["kang_ifnb_2800", "pbmc_3chemistries", "cellbench_3cl", "cellbench_rnamix"]
#: The weights of the training cases.
WHOLE, PART, ONE_TYPE = 0.5, 0.3, 0.15
SHIFTS = np.linspace(-0.3, 0.9, 13)


@dataclass
class Case:
    """One tree, with its splits' measures and the true types under each node."""

    study: str
    weight: float
    tree: Tree
    measures: np.ndarray
    is_noise: np.ndarray
    counts: np.ndarray

    def gains(self):
        """Roughly, what each split adds to type F1 and ARI."""
        (first, second), sizes = self.counts[self.tree.merges.T], self.counts[-1]

        def f1(side):
            return 2 * side / (sizes + side.sum(axis=1, keepdims=True))

        apart, whole = np.maximum(f1(first), f1(second)), f1(first + second)
        scored = sizes >= min(10, np.median(sizes))
        by_type = ((apart - whole) * np.maximum(apart, whole))[:, scored].mean(axis=1)
        pairs, alike = first.sum(axis=1) * second.sum(axis=1), (first * second).sum(axis=1)
        # At an ARI near 0.65, a wrongly parted pair costs about twice what a rightly parted earns.
        return by_type + (0.35 * pairs - alike) / (sizes @ sizes / 2)

    def score(self, rule):
        kept = self.tree.highest((self.measures @ rule > 0) & ~self.is_noise)
        table = (one_hot(self.tree.groups(kept)).T @ self.counts[: self.tree.n_leaves]).T
        type_f1, named_f1 = f1_scores(table)
        cells, types, clusters, total = (
            (n * (n - 1)).sum() for n in (table, table.sum(1), table.sum(0), table.sum())
        )
        chance = types * clusters / total
        return type_f1 + named_f1 / 4 + (cells - chance) / max((types + clusters) / 2 - chance, 1)


def cases_of(adata, study, weight, seeds=(0,)):
    recipe, data = RECIPES["scx"], read_fit_data(adata, FitOptions())[1]
    cells = embed_cells(data, recipe.embedding, recipe.neighbors_for(adata.n_obs, None))
    types = pd.factorize(adata.obs[TRUTH].iloc[data.expression.rows[cells.sample]])[0]
    for seed in seeds:
        leaves = Leaves.find(cells, recipe.taxonomy, 2, np.random.default_rng(seed))
        tree = Tree.link(leaves.strengths)
        judged = leaves.judge(tree, Rule())
        counts = tree.totals((one_hot(leaves.of_cell).T @ one_hot(types)).toarray().astype(float))
        yield Case(study, weight, tree, judged.measures, judged.is_noise, counts)


def parts_of(adata):
    """What users also cluster: a small sample, one lineage, and one type."""
    labels = adata.obs[TRUTH]
    sizes = labels.value_counts()
    if adata.n_obs > 1500:
        yield np.random.default_rng(0).random(adata.n_obs) < 0.25, PART
    recipe, data = RECIPES["scx"].embedding, read_fit_data(adata, FitOptions())[1]
    points = pd.DataFrame(unit_rows(embed_cells(data, recipe, 1).components))
    centres = points.groupby(labels.to_numpy(object)[data.expression.rows]).mean().loc[sizes.index]
    likeness = unit_rows(centres.to_numpy()) @ centres.iloc[0].to_numpy()
    near = sizes.iloc[np.argsort(-likeness)[: max(3, len(sizes) // 3)]]
    if near.sum() > 200:
        yield labels.isin(near.index).to_numpy(), PART
    for name in sizes[sizes >= 100].index[:3]:
        yield (labels == name).to_numpy(), ONE_TYPE


def whole_cases(folder):
    """A smaller training set, for comparing many designs."""
    with thread_budget(None):
        return [
            case
            for name in ACCURACY_SET
            for case in cases_of(load(folder, name), study_of(name), WHOLE)
        ]


def training_cases(folder):
    cases = []
    with thread_budget(None):
        for name in ACCURACY_SET:
            adata = load(folder, name)
            cases += cases_of(adata, study_of(name), WHOLE, (0, 1))
            for cells, weight in parts_of(adata):
                cases += cases_of(adata[cells].copy(), study_of(name), weight)
        for name in BY_BATCH:
            adata = load(folder, name)
            for batch in adata.obs["batch"].unique():
                cases += cases_of(adata[adata.obs["batch"] == batch].copy(), study_of(name), PART)
    return cases


def fit_rule(cases):
    """Logistic regression for the powers, and then the constant that gives the best cuts."""
    measures = np.vstack([case.measures[~case.is_noise] for case in cases])
    gains = [case.gains()[~case.is_noise] for case in cases]
    weights = [
        case.weight * np.sqrt(np.minimum(abs(gain), 0.1))
        for case, gain in zip(cases, gains, strict=True)
    ]
    scaler, model = make_pipeline(StandardScaler(), LogisticRegression(C=0.45)).fit(
        measures,
        np.concatenate(gains) > 0,
        logisticregression__sample_weight=np.concatenate(weights),
    )
    powers = model.coef_[0] / scaler.scale_
    rule = Rule(*powers)._replace(constant=model.intercept_[0] - powers @ scaler.mean_)
    totals = [
        sum(case.weight * case.score(rule._replace(constant=constant)) for case in cases)
        for constant in rule.constant + SHIFTS
    ]
    # Single splits make the curve ragged, so take the top of a parabola through it.
    curve = np.polynomial.Polynomial.fit(SHIFTS, totals, 2)
    shift = np.clip(curve.deriv().roots()[0], SHIFTS[0], SHIFTS[-1])
    return Rule(*np.round(rule._replace(constant=rule.constant + shift), 2).tolist())


def rules_without_each_study(cases):
    studies = {case.study for case in cases}
    return {study: fit_rule([case for case in cases if case.study != study]) for study in studies}


def report(args):
    found = training_cases(args.data)
    fitted, left_out = fit_rule(found), pd.DataFrame(rules_without_each_study(found).values())
    rows = {"in use": Rule(), "fitted": fitted, "least": left_out.min(), "most": left_out.max()}
    table = pd.DataFrame({name: list(row) for name, row in rows.items()}, Rule._fields).T
    show("The rule, and its range with one study left out", table, 2)
    check("the rule in use, less the fitted", np.abs(np.subtract(Rule(), fitted)).max(), high=0.1)


if __name__ == "__main__":
    run_parts({"rule": report}, ["rule"], parse(__doc__))
