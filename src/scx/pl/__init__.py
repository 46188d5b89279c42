"""Plots that `scanpy.pl` has no call for."""

from ._diagnostics import enhancement, history, stability
from ._evidence import evidence
from ._explain import explain
from ._overlap import overlap
from ._sankey import sankey
from ._tree import tree

__all__ = [
    "enhancement",
    "evidence",
    "explain",
    "history",
    "overlap",
    "sankey",
    "stability",
    "tree",
]
