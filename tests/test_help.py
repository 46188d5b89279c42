"""What ``help()`` shows for the public calls."""

import inspect
import re
from pathlib import Path

import pytest

import scx
from scx._anndata.entry import public
from scx._anndata.parameters import SHARED

CALLS = {
    f"{module}.{name}": call
    for module in ("pp", "tl", "get", "metrics", "pl", "datasets")
    for name in getattr(scx, module).__all__
    if inspect.isfunction(call := getattr(getattr(scx, module), name))
}


def descriptions(call):
    """Each name in the Parameters section that has text under it, with that text."""
    section = inspect.getdoc(call).partition("Parameters\n----------\n")[2]
    section = re.split(r"\n\n\w[\w ]*\n-+\n", section)[0]
    return [
        (name.strip("*"), " ".join(text.split()))
        for names, text in re.findall(r"^(\S.*)\n((?: {4}.*\n?)+)", section, re.MULTILINE)
        for name in names.split(", ")
    ]


@pytest.mark.parametrize("name", CALLS)
def test_every_parameter_is_described_once_and_nothing_else_is(name):
    described = [parameter for parameter, _ in descriptions(CALLS[name])]
    assert sorted(described) == sorted(inspect.signature(CALLS[name]).parameters)


def test_shared_text_fills_only_the_gaps():
    @public
    def call(adata, novel, *, layer=None, key=None, n_jobs=None):
        """Do something.

        Parameters
        ----------
        layer, key
            Its own words.

        Returns
        -------
        Nothing.
        """

    assert descriptions(call) == [
        ("adata", SHARED["adata"]),
        ("layer", "Its own words."),
        ("key", "Its own words."),
        ("n_jobs", " ".join(SHARED["n_jobs"].split())),
    ]
    assert call.__doc__.startswith("Do something.\n\nParameters\n")
    assert call.__doc__.endswith(".\n\nReturns\n-------\nNothing.\n")


def test_every_shared_text_is_used():
    shown = {pair for call in CALLS.values() for pair in descriptions(call)}
    assert {(name, " ".join(text.split())) for name, text in SHARED.items()} <= shown


def test_a_wrong_call_is_named_in_its_error():
    with pytest.raises(TypeError, match=r"^overlap\(\) missing a required argument: 'key'"):
        scx.pl.overlap(None)


def test_every_plot_has_a_picture_in_the_docs():
    page = (Path(__file__).parents[1] / "docs" / "plots.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^scx\.pl\.(\w+)\(", page, re.MULTILINE)) == set(scx.pl.__all__)
