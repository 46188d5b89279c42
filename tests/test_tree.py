"""The tree and the measures of its splits, each against plain Python or a library."""

from itertools import combinations

import numpy as np
import pytest
from helpers import ari
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from scx._embedding.gaussians import Gaussians
from scx._sparse import as_csr
from scx._taxonomy.boundaries import Boundaries
from scx._taxonomy.evidence import Judgement
from scx._taxonomy.groups import GroupSums, SampledCells
from scx._taxonomy.relatives import relatives
from scx._taxonomy.separation import Separations
from scx._taxonomy.signal import NOISE_BAR, signals
from scx._taxonomy.strength import Powers, merge_strengths
from scx._taxonomy.tree import Tree

seeds = st.integers(0, 1000)
ONE_SPLIT = Tree(np.array([[0, 1]]))


def random_tree(rng, n_leaves=12):
    distances = squareform(pdist(rng.normal(size=(n_leaves, 3))))
    return Tree.link(distances), distances


def nodes_of(tree, names=None):
    return {frozenset(m if names is None else names[m]) for m in tree.members()}


@given(seeds, st.integers(1, 12))
def test_cuts_match_scipys(seed, count):
    tree, distances = random_tree(np.random.default_rng(seed))
    expected = hierarchy.cut_tree(hierarchy.average(squareform(distances)), count).ravel()
    assert ari(tree.cut(count), expected) == 1


@given(seeds)
def test_given_levels_are_cuts_whatever_the_distances(seed):
    rng = np.random.default_rng(seed)
    fine = rng.permutation(12) % 6
    tree = Tree.link(random_tree(rng)[1] * 1e3 - 50, fine, fine // 3)
    assert ari(tree.cut(6), fine) == ari(tree.cut(2), fine // 3) == 1
    assert tree.divides(fine).tolist() == [False] * 6 + [True] * 5


@given(seeds)
def test_sums_over_the_tree(seed):
    rng = np.random.default_rng(seed)
    (tree, distances), rows, own = random_tree(rng), rng.random((12, 2)), rng.random(11)
    under = tree.members()
    np.testing.assert_allclose(tree.totals(rows), [rows[leaves].sum(axis=0) for leaves in under])
    across = [distances[np.ix_(under[a], under[b])].mean() for a, b in tree.merges]
    np.testing.assert_allclose(tree.means_across(distances), across)
    for step, highest in enumerate(tree.highest(own)):
        assert highest == max(own[s] for s in range(11) if {*under[12 + s]} <= {*under[12 + step]})
        sides = [np.flatnonzero(side).tolist() for side in tree.sides()[:, step]]
        assert sides == [sorted(under[node]) for node in tree.merges[step]]


@given(seeds, st.integers(1, 12))
def test_reordering_and_dropping_leaves_keep_the_shape(seed, count):
    rng = np.random.default_rng(seed)
    tree, kept = random_tree(rng)[0], np.sort(rng.permutation(12)[:count])
    order = np.argsort(tree.highest(rng.random(11)), kind="stable")
    assert nodes_of(tree.reordered(order)) == nodes_of(tree)
    expected = {node & set(kept) for node in nodes_of(tree)} - {frozenset()}
    assert nodes_of(tree.among(kept)[0], kept) == expected


def cells_of(values, rng):
    edges, directions = rng.random((len(values),) * 2), rng.normal(size=(len(values), 3))
    return SampledCells(as_csr(values), directions.astype("f4"), as_csr(edges + edges.T))


@given(seeds)
def test_greedy_merging_follows_the_formula(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.r_[:6, rng.integers(6, size=54)])
    values = rng.poisson(rng.gamma(0.5, 2, (6, 30))[groups]).astype(float)
    cells, power = cells_of(values, rng), Powers()
    edges = cells.affinities.toarray()

    def strength(a, b):
        (d, m), (e, n) = (
            [(x[side].sum(0) + 2 * x.mean(0)) / (side.sum() + 2) for x in (values > 0, values)]
            for side in (a, b)
        )
        terms = (d - e) ** 2 / (d + e + 0.1)
        markers = min(np.linalg.norm(terms[side], 4) for side in (d > e, d <= e))
        fold_change = np.linalg.norm((np.log1p(m) - np.log1p(n)) ** 2, 4)
        distance = np.sum((cells.directions[a].mean(0) - cells.directions[b].mean(0)) ** 2)
        crossing = edges[a][:, b].sum() / min(edges[a].sum(), edges[b].sum())
        gap, size = np.log1p(1 / (crossing + 0.01)), min(a.sum(), b.sum())
        return np.log([markers, fold_change, distance, gap, size]) @ power

    found, level = merge_strengths(cells.sums(groups), power), -np.inf
    open_ = [(group,) for group in range(6)]
    while len(open_) > 1:
        weakest, a, b = min(
            (strength(np.isin(groups, a), np.isin(groups, b)), a, b)
            for a, b in combinations(open_, 2)
        )
        level, open_ = max(level, weakest), [g for g in open_ if g not in (a, b)] + [a + b]
        np.testing.assert_allclose(found[np.ix_(a, b)], level, atol=1e-3)


def signal_of(values, sides):
    sums = cells_of(values, np.random.default_rng(0)).sums(sides.astype(int))
    return signals(ONE_SPLIT, *map(ONE_SPLIT.totals, (sums.sizes, sums.genes)), [False])[0]


@given(seeds, st.sampled_from([(400, 40), (60, 1000), (300, 300)]))
def test_not_even_the_first_component_of_noise_beats_the_bound(seed, shape):
    rng = np.random.default_rng(seed)
    values = rng.normal(10, 1, shape)
    first = np.linalg.svd(stats.zscore(values), full_matrices=False)[0][:, 0]
    assert signal_of(values, rng.random(shape[0]) < 0.5) < 0.4 < signal_of(values, first > 0) < 1.1


@given(seeds, st.sampled_from([0.5, 0.3]))
def test_signal_is_the_distance_over_what_choosing_could_give(seed, share):
    rng = np.random.default_rng(seed)
    sides = np.arange(1000) < 1000 * share
    values = rng.normal(10, 1, (1000, 50)) + np.outer(sides, [1, -1] * 25)
    distance = np.linalg.norm((values[sides].mean(0) - values[~sides].mean(0)) / values.std(0))
    tails = stats.norm.pdf(stats.norm.ppf(share)) / (share * (1 - share))
    # Less the share of noise, and of the strongest gene.
    assert 0.8 < signal_of(values, sides) / (distance / tails) < 1


@given(seeds)
def test_depth_alone_is_no_signal(seed):
    rng = np.random.default_rng(seed)
    depths = np.where(shallow := np.arange(300) < 30, 0.3, 3)[:, None]
    assert signal_of(rng.poisson(depths * rng.gamma(1, 1, 500)) / depths, shallow) < NOISE_BAR


@given(seeds)
def test_a_few_cells_with_a_few_markers_are_a_signal(seed):
    rng = np.random.default_rng(seed)
    rare, means = np.arange(520) < 20, np.full((520, 4000), 0.05)
    means[rare, :12] = 1.5
    assert signal_of(rng.poisson(means), rare) > 1
    means[rare, 1:12] = 0.05
    assert signal_of(rng.poisson(means), rare) < NOISE_BAR


@given(seeds)
def test_the_sides_of_a_gap_are_populations_of_their_own(seed):
    """Both halves hold the same two types, so the split between the halves has no signal."""
    rng, leaves = np.random.default_rng(seed), np.repeat(np.arange(4), 200)
    values = rng.normal(10, 1, (800, 50)) + np.outer(leaves % 2, [0.5, -0.5] * 25)
    sums, tree = cells_of(values, rng).sums(leaves), Tree(np.array([[0, 1], [2, 3], [4, 5]]))
    chosen, apart = (
        signals(tree, tree.totals(sums.sizes), tree.totals(sums.genes), [False, False, has_gap])
        for has_gap in (False, True)
    )
    assert chosen[2] == apart[2] < NOISE_BAR
    assert apart[0] == pytest.approx(signal_of(values[:400], leaves[:400]), rel=1e-3)
    assert chosen[0] < 0.7 * apart[0]


@given(seeds)
def test_a_state_echoes_in_other_types_and_shares_their_markers(seed):
    """Types A and B are each divided by one programme. C and D have nothing in common."""
    rng = np.random.default_rng(seed)
    tree = Tree(np.array([[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]))
    programmes = [[0, 4], [0], [1, 4], [1], [2], [3]]
    means = np.full((6, 20, 10), 0.05)
    means[:, 10:] = 2
    for leaf, own in enumerate(programmes):
        means[leaf, own] = 2
    leaves = np.repeat(np.arange(6), 100)
    sums = cells_of(rng.poisson(means.reshape(6, -1)[leaves]), rng).sums(leaves)
    shared, echo = relatives(tree, tree.totals(sums.sizes), tree.totals(sums.genes), np.arange(3)).T
    assert min(shared[:2]) > shared[2] + 2
    assert min(echo[:2]) > 0.9 > 0.3 > echo[2]


def boundaries_of(tree, evidence, sizes, centres):
    leaves = GroupSums(np.asarray(sizes, float), None, centres, None)
    return Boundaries.of(tree, Judgement(None, evidence < 0.1, evidence), leaves)


@pytest.mark.parametrize(("inner", "expected"), [(10, [0, 1, 1]), (1000, [0, 1, 2])])
def test_a_small_group_does_not_cut_its_type_in_half(inner, expected):
    tree, centres = Tree(np.array([[0, 1], [3, 2]])), np.array([[0, 1], [1, 0.2], [1, 0]])
    found = boundaries_of(tree, np.array([2, 0.2]), [inner, 1000, 1000], centres)
    assert found.groups(1).tolist() == expected


@given(seeds)
def test_boundaries_are_nested_and_keep_every_strong_split(seed):
    rng = np.random.default_rng(seed)
    tree, own = random_tree(rng)[0], np.exp(rng.normal(size=11))
    found = boundaries_of(tree, own, rng.integers(5, 500, 12), rng.normal(size=(12, 3)))
    types, fine = found.groups(1), found.groups(0.35)
    assert (own > 1).sum() <= types.max() <= (tree.highest(own) > 1).sum()
    assert len(set(zip(types, fine, strict=True))) == fine.max() + 1
    again = Tree.link(found.between)
    np.testing.assert_allclose(found.along(again)[0], found.evidence)


@pytest.mark.parametrize("cut", [0.5, 0.2])
def test_separation_of_a_gradient_and_of_two_populations(cut):
    rng = np.random.default_rng(0)
    along, noise = rng.random(5000), rng.normal(size=(5000, 2))
    sides = (along > cut).astype(int)
    for first, expected in ((10 * along, 3**0.5), (6 * sides + rng.normal(size=5000), 3)):
        points = np.c_[first, noise].astype("f4")
        measure = Separations(points, sides, Gaussians.of(points, sides))
        assert measure(*ONE_SPLIT.sides())[0] == pytest.approx(expected, rel=0.04)


@given(seeds)
def test_gaussians_match_linear_discriminant_analysis(seed):
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, 600, p=[0.7, 0.2, 0.1])
    points = (rng.normal(size=(3, 4))[groups] + rng.normal(size=(600, 4)) * [1, 1, 2, 3]) / 3
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage=1 / 11).fit(points, groups)
    found = Gaussians.of(points.astype("f4"), groups).likeliest(points.astype("f4"))
    assert np.mean(found == peer.predict(points)) > 0.96
