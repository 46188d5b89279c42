from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from matplotlib.legend import Legend
from matplotlib.text import Text

import scx
from scx.pl._canvas import cluster_colors
from scx.pl._crossings import crossings, untangle

NAME = r"costs $\notmath$"


@pytest.fixture(scope="module")
def analysed(clustered):
    adata = clustered.copy()
    scx.pp.ne_graph(adata)
    scx.tl.stability(adata, n_rounds=1)
    adata.obs["sccfib"] = adata.obs["sccfib"].cat.rename_categories([NAME, "b" * 80, "c", "d"])
    adata.uns["sccfib_colors"] = ["#010203", "#040506", "#070809", "#0a0b0c"]
    scx.tl.gene_information(adata)
    scx.tl.gene_information(adata, "cell_type", key_added="types")
    return adata


PLOTS = {
    "overlap": (
        lambda a, **k: scx.pl.overlap(a, "gene_information", "types", n_genes=20, **k),
        1,
        NAME,
    ),
    "sankey": (lambda a, **k: scx.pl.sankey(a, "sccfib", "cell_type", **k), 1, NAME),
    "tree": (lambda a, **k: scx.pl.tree(a, n_clusters=6, **k), 1, NAME),
    "evidence": (scx.pl.evidence, 1, "4 clusters"),
    "explain": (
        lambda a, **k: scx.pl.explain(a, a.obs_names[a.obs["sccfib"] == NAME][0], **k),
        1,
        NAME,
    ),
    "enhancement": (lambda a, **k: scx.pl.enhancement(a, "sccfib", n_cells=100, **k), 2, NAME),
    "history": (scx.pl.history, 2, "negative predictive value"),
    "stability": (scx.pl.stability, 1, NAME),
}


@pytest.mark.parametrize("name", PLOTS)
def test_plots_follow_scanpys_habits(analysed, name, monkeypatch):
    plot, n_panels, expected = PLOTS[name]
    figure, given = plt.subplots(1, n_panels)
    assert np.ravel(plot(analysed, ax=given, show=False)).tolist() == np.ravel(given).tolist()
    figure.canvas.draw()
    texts = [text.get_text() for text in figure.findobj(Text)]
    assert any(expected in text for text in texts)
    assert not any("b" * 40 in text for text in texts)

    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf().canvas.draw()))
    assert plot(analysed, show=True) is None
    assert len(shown) == 1


@pytest.mark.parametrize("name", PLOTS)
def test_no_legend_covers_a_panel(analysed, name):
    figure = np.ravel(PLOTS[name][0](analysed, show=False))[0].figure
    figure.canvas.draw()
    drawn = [ax for ax in figure.axes if ax.has_data()]
    for legend in figure.findobj(Legend):
        assert not any(legend.get_window_extent().overlaps(ax.bbox) for ax in drawn)


@pytest.mark.skipif(not hasattr(sc, "Preset"), reason="this scanpy has no presets")
@pytest.mark.parametrize("name", PLOTS)
def test_plots_work_in_the_preview_of_scanpy_2(analysed, name):
    pytest.importorskip("hv_anndata", reason="the preview needs scanpy's scanpy2 extra")
    with sc.settings.preset.override(sc.Preset.ScanpyV2Preview):
        assert not hasattr(sc.pl, "palettes")
        assert PLOTS[name][0](analysed, show=False)


@pytest.mark.parametrize("n_groups", [5, 15, 25, 60])
def test_groups_get_the_colours_that_scanpy_would_give(n_groups):
    adata = labelled(np.eye(n_groups, dtype=int))
    ours = cluster_colors(adata, "left")
    sc.pl.embedding(adata, "points", color="left", show=False)
    assert list(map(to_hex, ours.values())) == list(map(to_hex, adata.uns["left_colors"]))


def labelled(flows):
    """Cells with two labels, which have this table."""
    pairs = np.repeat(np.argwhere(flows), flows[flows > 0], axis=0).astype(str)
    obs = pd.DataFrame(pairs, columns=["left", "right"], dtype="category").rename(index=str)
    return AnnData(obs=obs, obsm={"X_points": np.zeros((len(obs), 2))})


def test_sankey_shows_counts_in_scanpys_colours(analysed):
    ax = scx.pl.sankey(analysed, "sccfib", "cell_type", show=False)
    bars = {to_hex(bar.get_facecolor()): bar.get_height() for bar in ax.patches[:4]}
    heights = np.array([bars[color] for color in analysed.uns["sccfib_colors"]])
    sizes = analysed.obs["sccfib"].value_counts(sort=False)
    np.testing.assert_allclose(heights / heights.sum(), sizes / sizes.sum())
    assert f"{NAME} ({sizes[NAME]})" in [text.get_text() for text in ax.texts]


def test_sankey_keeps_tiny_groups_visible_and_their_names_apart():
    flows = np.diag([20_000, *[2] * 30, 1])
    flows[0, -1] = 5000
    ax = scx.pl.sankey(labelled(flows), "left", "right", show=False)
    ax.figure.canvas.draw()
    assert min(bar.get_window_extent().height for bar in ax.patches) > 2
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert "5,000" in [text.get_text() for text in ax.texts]


def test_flows_that_need_not_cross_do_not():
    assert crossings(np.array([[1, 2], [3, 4]])) == 6
    rng = np.random.default_rng(0)
    chain = np.diag(rng.integers(50, 500, 25)) + np.diag(rng.integers(5, 50, 24), 1)
    shuffled = chain[np.ix_(rng.permutation(25), rng.permutation(25))]
    assert crossings(shuffled[np.ix_(*untangle(shuffled))]) == 0 < crossings(shuffled)


def test_overlap_colours_the_numbers_that_it_prints_and_frames_names(analysed):
    genes = analysed.var.groupby("marker_of", observed=True).groups
    markers = {"few": genes["type 0"][:4], "many": genes["type 1"]}
    ax = scx.pl.overlap(analysed, "types", markers, show=False)
    colored = ax.images[0].get_array()
    printed = {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts}
    assert printed == {(0, 0): 4, (1, 1): 20}
    assert all(colored[place] == count for place, count in printed.items())
    assert [frame.get_xy() for frame in ax.patches] == [(-0.5, -0.5), (0.5, 0.5)]


def test_overlap_shows_the_names_that_are_too_close_to_call(analysed):
    genes = analysed.var.groupby("marker_of", observed=True).groups
    markers = {"one": genes["type 0"][:4], "its twin": genes["type 0"][4:8], "b": genes["type 1"]}
    ax = scx.pl.overlap(analysed, "types", markers, show=False)
    frames = {frame.get_xy(): frame.get_linestyle() for frame in ax.patches}
    assert frames == {(-0.5, -0.5): "--", (0.5, -0.5): "--", (1.5, 0.5): "solid"}


def test_evidence_names_what_each_split_divides(fitted):
    fitted.obs["sccfib"] = fitted.obs["sccfib"].cat.rename_categories(list("abcd"))
    ticks = scx.pl.evidence(fitted, n_splits=5, show=False).get_yticklabels()
    labels, splits = [tick.get_text() for tick in ticks], scx.get.splits(fitted).head(5)
    assert labels[:3] == (splits["clusters_a"] + "  |  " + splits["clusters_b"]).tolist()[:3]
    assert labels[3:] == ("in " + splits["clusters_a"]).tolist()[3:]


def test_stability_shows_sizes_and_what_is_good(analysed):
    ax = scx.pl.stability(analysed, show=False)
    sizes = [int(tick.get_text()) for tick in ax.child_axes[0].get_yticklabels()]
    assert sizes == analysed.obs["sccfib"].value_counts(sort=False).tolist()
    assert [text.get_text() for text in ax.texts] == ["unstable", "partly stable", "stable"]
    bars = [bar.get_width() for bar in ax.containers[0]]
    np.testing.assert_allclose(bars, analysed.uns["sccfib_stability"]["stability"])
