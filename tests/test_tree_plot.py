"""What `pl.tree` writes and draws, against the tables that say the same."""

from itertools import combinations

import anndata as ad
import numpy as np
import pytest
from helpers import METHODS, ROOT, fit, refused
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from matplotlib.text import Annotation

import scx


@pytest.fixture(scope="module")
def path():
    """Three levels that differ, and splits of every kind."""
    adata = scx.datasets.simulate(1500, 500, 6, trajectory=True, n_markers=20)
    apart = scx.datasets.simulate(200, 500, 1, rng=1)
    adata = ad.concat([adata, apart], index_unique="-")
    scx.tl.sccfib(adata)
    return adata


def tips(ax):
    """The label, size and verdict of each row, from the top."""
    texts = [t.get_text() for t in ax.texts if isinstance(t, Annotation) and t.xy[1] >= 0]
    return [tuple(texts[row : row + 3]) for row in range(0, len(texts), 3)]


def drawn(adata, **options):
    return tips(scx.pl.tree(adata, show=False, **options))


def rows_of(table):
    return {(name, f"{row.n_cells:,}", row.verdict) for name, row in table.iterrows()}


def labels_on_branches(ax):
    return [text.get_text() for text in ax.texts if text.get_bbox_patch()]


def test_three_levels_with_the_verdicts_and_the_kinds_of_splits(path):
    ax, table = scx.pl.tree(path, show=False), scx.get.clusters(path, "sccfib_fine")
    assert set(tips(ax)) == rows_of(table)
    above = [*path.obs["sccfib_broad"].cat.categories, *path.obs["sccfib"].cat.categories]
    assert sorted(labels_on_branches(ax)) == sorted(above)
    assert {"broad", "default", "fine"} <= {text.get_text() for text in ax.texts}

    ax = scx.pl.tree(path, n_clusters=30, show=False)
    forks = {lines.get_label(): len(lines.get_segments()) for lines in ax.collections[:3]}
    assert forks == scx.get.splits(path)["kind"].loc[:30].value_counts().to_dict()
    assert min(forks.values()) > 0


def test_dots_show_each_tips_markers(fitted):
    ax = scx.pl.tree(fitted, groupby="sccfib", n_genes=2, show=False)
    dots = ax.figure.axes[1]
    genes, names = [t.get_text() for t in dots.get_xticklabels()], [row[0] for row in tips(ax)]
    listed = scx.get.clusters(fitted, n_genes=2)["top_genes"]
    assert genes == ", ".join(listed[names]).split(", ")
    shares = [(fitted[fitted.obs["sccfib"] == n, genes].X > 0).mean(axis=0).A1 for n in names]
    ratios = dots.collections[0].get_sizes() / np.maximum(np.ravel(shares), 1e-9)
    assert np.ptp(ratios[np.ravel(shares) > 0]) < 1e-3
    assert ax.get_position().intervaly.tolist() == dots.get_position().intervaly.tolist()


def test_the_tree_alone(fitted):
    figure, ax = plt.subplots()
    assert scx.pl.tree(fitted, ax=ax, show=False) is ax
    assert figure.axes == [ax]
    assert len(scx.pl.tree(fitted, n_genes=0, show=False).figure.axes) == 1


def test_masked_genes_stay_out_unless_asked_for(cells):
    masked = (cells.var["marker_of"] == "type 0").to_numpy() & (np.arange(cells.n_vars) % 4 > 0)
    scx.tl.sccfib(cells, mask_var=~masked)
    for mask, is_shown in ((None, False), (np.ones(cells.n_vars, bool), True)):
        dots = scx.pl.tree(cells, mask_var=mask, show=False).figure.axes[1]
        genes = [text.get_text() for text in dots.get_xticklabels()]
        assert cells.var_names[masked].isin(genes).any() == is_shown


def test_a_recut_is_drawn_as_its_column(path):
    adata = path.copy()
    for count in (2, 14):
        scx.tl.recut(adata, count, key_added="cut")
        expected = rows_of(scx.get.clusters(adata, "cut"))
        for choice in ({"n_clusters": count}, {"groupby": "cut"}, {"key": "cut"}):
            assert set(drawn(adata, **choice)) == expected


def test_the_users_names(fitted):
    name = r"costs $\notmath$"
    fitted.obs["sccfib"] = fitted.obs["sccfib"].cat.rename_categories([name, "b", "c", "d"])
    fitted.uns["sccfib_colors"] = ["#010203", "#040506", "#070809", "#0a0b0c"]
    ax = scx.pl.tree(fitted, show=False)
    ax.figure.canvas.draw()
    assert {name, "b", "c", "d"} <= set(labels_on_branches(ax))

    ax = scx.pl.tree(fitted, groupby="sccfib", show=False)
    colors = map(to_hex, ax.collections[3].get_facecolors())
    by_name = dict(zip([name, *"bcd"], fitted.uns["sccfib_colors"], strict=True))
    rows = ax.collections[3].get_offsets()[:, 1].astype(int)
    assert list(colors) == [by_name[tips(ax)[row][0]] for row in rows]


def test_names_that_are_not_branches_go_beside_the_tips_own(path):
    adata, order = path.copy(), [row[0] for row in drawn(path)]
    ends = (order[0], order[-1])
    adata.obs["names"] = np.where(adata.obs["sccfib_fine"].isin(ends), "ends", "middle")
    expected = [f"{name}: {'ends' if name in ends else 'middle'}" for name in order]
    assert [row[0] for row in drawn(adata, groupby="names")] == expected


def test_names_for_the_types_stop_the_tree_at_the_types(path):
    adata, order = path.copy(), [row[0] for row in drawn(path, groupby="sccfib")]
    ends = (order[0], order[-1])
    adata.obs["names"] = np.where(adata.obs["sccfib"].isin(ends), "ends", "middle")
    expected = [f"{name}: {'ends' if name in ends else 'middle'}" for name in order]
    assert [row[0] for row in drawn(adata, groupby="names")] == expected


@pytest.mark.parametrize("method", METHODS)
def test_a_fit_within_some_clusters(fitted, method):
    fit(method, fitted, restrict_to=("sccfib", ["0", "1"]), n_clusters=2, key_added="part")
    rows, table = drawn(fitted, key="part", groupby="part"), scx.get.clusters(fitted, "part")
    assert {"0-1,0", "0-1,1"} <= {row[0] for row in rows}
    assert set(rows) <= rows_of(table)
    assert sum(row[0].startswith("0-1,") for row in drawn(fitted, key="part")) >= 2


@pytest.mark.parametrize("method", METHODS)
def test_results_of_the_first_release(method):
    adata = ad.read_h5ad(ROOT / "tests" / "stored" / f"{method}_1.h5ad")
    assert set(drawn(adata, key=method)) == rows_of(scx.get.clusters(adata, method))


def test_igclaps_any_labels_and_one_cluster(fitted):
    fitted.obs["all"] = "a"
    for column in ("cell_type", "all"):
        assert set(drawn(fitted, key=column)) == rows_of(scx.get.clusters(fitted, column))
    expected = rows_of(scx.get.clusters(fitted, "igclaps"))
    assert set(drawn(fitted, key="igclaps", groupby="igclaps")) == expected


def test_no_text_overlaps_or_is_cut_off_with_75_tips(path):
    ax = scx.pl.tree(path, n_clusters=75, show=False)
    figure = ax.figure
    figure.canvas.draw()
    assert len(tips(ax)) == 75
    texts = [*ax.texts, *figure.axes[1].get_xticklabels()]
    assert min(text.get_fontsize() for text in texts) >= 8
    legends = [one.get_legend() for one in figure.axes]
    boxes = [one.get_window_extent() for one in (*texts, *legends)]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "sccfib", "n_clusters": 3}, "Pass only one"),
        ({"groupby": "absent"}, "not in adata.obs"),
        ({"key": "absent"}, "names no stored result"),
        ({"batch_key": "absent"}, "not in adata.obs"),
        ({"n_clusters": 10_000}, "the leaves of the tree"),
        ({"ax": [None, None]}, "one Axes"),
    ],
)
def test_bad_options_leave_no_figure(fitted, options, message):
    with refused(fitted, message):
        scx.pl.tree(fitted, **options)
    assert not plt.get_fignums()


def test_a_subset_has_no_more_tips_than_its_own_leaves(fitted):
    part = fitted[fitted.obs["sccfib"] == "0"].copy()
    most = part.obs["sccfib_leaf"].nunique()
    with pytest.raises(ValueError, match=f"to {most} .the leaves of the tree"):
        scx.pl.tree(part, n_clusters=most + 1)
