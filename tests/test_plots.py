import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from matplotlib.text import Text

import scx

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
    "tree": (lambda a, **k: scx.pl.tree(a, n_clusters=6, **k), 1, "bits"),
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


def test_plots_show_the_data_in_scanpys_colours(analysed):
    bars = scx.pl.sankey(analysed, "sccfib", "cell_type", show=False).patches[:4]
    assert [to_hex(bar.get_facecolor()) for bar in bars] == analysed.uns["sccfib_colors"]
    sizes = analysed.obs["sccfib"].value_counts(sort=False, normalize=True)
    np.testing.assert_allclose([bar.get_height() for bar in bars], sizes)
