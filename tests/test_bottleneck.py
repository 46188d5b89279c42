"""The draw/merge kernel against plain Python."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scx._sccfib import kernel
from scx._sccfib.accounting import information_shares, split_margin
from scx._sccfib.partition import Run, Totals, best_run, join_views, sweeps
from scx._sparse import as_csr
from scx._threads import thread_budget

problems = st.tuples(
    st.integers(0, 10_000),
    st.integers(2, 19),
    st.sampled_from([0, 0.3, 0.7, 1]),
    st.sampled_from([2, 8, np.inf]),
)


def make(seed, n_clusters, alpha, n_cells=40):
    rng = np.random.default_rng(seed)
    genes = rng.lognormal(0, 2, (n_cells, 25)) * (rng.random((n_cells, 25)) < 0.4)
    genes[:, 0] += 1
    graph = (rng.random((n_cells, n_cells)) < 0.1) + np.eye(n_cells)
    return (
        genes,
        graph,
        join_views(as_csr(genes), as_csr(graph), alpha),
        rng.permutation(n_cells) % n_clusters,
    )


def information(view, labels):
    rows = [[value / sum(row) / len(view) for value in row] for row in view.tolist()]
    total = 0.0
    for cluster in set(labels.tolist()):
        own = [row for row, label in zip(rows, labels, strict=True) if label == cluster]
        for column in range(len(rows[0])):
            if joint := sum(row[column] for row in own):
                total += joint * math.log(
                    joint / (len(own) / len(rows) * sum(row[column] for row in rows))
                )
    return total


def plain_objective(genes, graph, labels, alpha, beta):
    entropy = -sum(share * math.log(share) for share in np.bincount(labels) / len(labels) if share)
    return (
        alpha * information(genes, labels)
        + (1 - alpha) * information(graph, labels)
        - entropy / beta
    )


def moved(labels, cell, cluster):
    return np.where(np.arange(len(labels)) == cell, cluster, labels)


@given(problems)
def test_objective_equals_plain_python(problem):
    seed, n_clusters, alpha, beta = problem
    genes, graph, joint, labels = make(seed, n_clusters, alpha)
    expected = plain_objective(genes, graph, labels, alpha, beta)
    assert Totals.of(joint, labels, n_clusters).objective(beta) == pytest.approx(expected, abs=1e-5)


@given(problems)
def test_gains_are_the_changes_in_the_objective(problem):
    seed, n_clusters, alpha, beta = problem
    genes, graph, joint, labels = make(seed, n_clusters, alpha)
    gains = Totals.of(joint[1:], labels[1:], n_clusters).gains(joint[:1], beta)[0]
    plain = np.array(
        [plain_objective(genes, graph, moved(labels, 0, t), alpha, beta) for t in range(n_clusters)]
    )
    np.testing.assert_allclose(
        gains - gains[0], len(labels) * (plain - plain[0]), atol=kernel.MIN_GAIN
    )


def test_gains_stay_exact_in_huge_clusters():
    rng = np.random.default_rng(0)
    row, sums = as_csr(rng.dirichlet(np.ones(3000))[None]), rng.dirichlet(np.ones(3000), 3) * 1e6
    p = row.data.astype(float)
    exact = (p * np.log(sums + p) + sums * np.log1p(p / sums)).sum(axis=1)
    np.testing.assert_allclose(
        Totals(np.ones(3), sums).gains(row, 1)[0], exact, atol=kernel.MIN_GAIN / 2, rtol=0
    )


@given(problems)
def test_no_single_step_lowers_the_objective(problem):
    seed, n_clusters, alpha, beta = problem
    _, _, joint, labels = make(seed, n_clusters, alpha)
    totals = Totals.of(joint, labels, n_clusters)
    state = (labels, totals.sizes, totals.sums, totals.lanes, np.zeros(len(labels)))
    last = totals.objective(beta)
    for cell in np.tile(np.arange(len(labels)), 3):
        moves = kernel.draw_and_merge(
            joint.indptr,
            joint.indices,
            joint.data,
            np.array([cell]),
            1 - 1 / beta,
            *state,
            -1,
            True,
        )
        now = Totals.of(joint, labels, n_clusters).objective(beta)
        assert now > last if moves else now == last
        last = now
    assert np.bincount(labels, minlength=n_clusters).all()
    np.testing.assert_allclose(totals.sums, Totals.of(joint, labels, n_clusters).sums, atol=1e-9)


def test_a_finished_run_is_a_local_optimum():
    genes, graph, joint, labels = make(0, 3, 0.7, n_cells=20)
    run = Run(labels, Totals.of(joint, labels, 3))
    list(sweeps(joint, run, 8, 0, np.random.default_rng(0)))
    reached = plain_objective(genes, graph, run.labels, 0.7, 8)
    others = [moved(run.labels, cell, t) for cell in range(20) for t in range(3)]
    assert (
        max(plain_objective(genes, graph, o, 0.7, 8) for o in others if len(set(o)) == 3)
        < reached + 1e-6
    )


@given(st.integers(0, 1000))
def test_a_local_run_ends_where_no_neighbours_cluster_is_better(seed):
    rng, n_cells, n_clusters = np.random.default_rng(seed), 60, 20
    ring = as_csr(sum(np.roll(np.eye(n_cells), step, 1) for step in (-1, 0, 1)))
    joint = join_views(as_csr(rng.gamma(0.3, size=(n_cells, 30))), ring, 0.95)
    start = np.arange(n_cells) // 3
    run = Run(start.copy(), Totals.of(joint, start, n_clusters))
    list(sweeps(joint, run, 8, 0, rng, np.arange(n_cells)))
    reached = run.totals.objective(8)
    assert reached > Totals.of(joint, start, n_clusters).objective(8)
    # Each cluster is still one arc of the ring.
    assert (run.labels != np.roll(run.labels, 1)).sum() == n_clusters
    for cell, neighbor in zip(*ring.nonzero(), strict=True):
        if len(set(other := moved(run.labels, cell, run.labels[neighbor]))) == n_clusters:
            assert Totals.of(joint, other, n_clusters).objective(8) < reached + 1e-6


def test_restarts_keep_the_best_objective_on_any_number_of_threads():
    _, _, joint, labels = make(1, 5, 0.7, n_cells=200)
    starts = [np.random.default_rng(seed).permutation(labels) for seed in range(6)]
    runs = []
    for threads, count in ((1, 6), (4, 6), (1, 1)):
        with thread_budget(threads):
            runs.append(best_run(joint, starts[:count], 8, 0, np.random.default_rng(0)))
    np.testing.assert_array_equal(runs[0].labels, runs[1].labels)
    alone = [best_run(joint, [s], 8, 0, np.random.default_rng(0)) for s in starts[1:]]
    assert runs[0].totals.objective(8) >= runs[2].totals.objective(8)
    assert runs[0].totals.objective(8) > np.median([run.totals.objective(8) for run in alone])


@given(problems)
def test_shares_and_margins_add_up(problem):
    seed, n_clusters, alpha, beta = problem
    genes, graph, joint, labels = make(seed, n_clusters, alpha)
    sums = sparse.csr_matrix(np.eye(n_clusters)[labels]).T @ (
        genes / genes.sum(axis=1, keepdims=True)
    )
    assert information_shares(sums).sum() == pytest.approx(information(genes, labels) / math.log(2))

    rest = Totals.of(joint[1:], labels[1:], n_clusters)
    margin = split_margin(joint[:1], genes.shape[1], rest.sums[:2], rest.sizes[:2], beta)
    first, second = (
        plain_objective(genes, graph, moved(labels, 0, t), alpha, beta) for t in (0, 1)
    )
    total = margin.genes.sum() + margin.graph + margin.sizes
    assert total == pytest.approx(len(labels) * (first - second) / math.log(2), abs=1e-4)
