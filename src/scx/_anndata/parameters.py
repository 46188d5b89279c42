"""Descriptions of the parameters that calls share, and how they join a call's docstring."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterable

SHARED = {
    "adata": "The annotated data, with cells as rows. It may be in memory, backed or lazy.",
    "layer": """Read this layer. By default scx reads the first usable one of `X`,
        `layers["counts"]` and `.raw`, but first the one that a stored result used.""",
    "use_raw": "`True` reads `.raw`, and `False` never does. By default it is the last resort.",
    "values": """What the matrix holds: `"counts"`, `"linear"` (normalised, but not logged) or
        `"log"`. With `"auto"`, scx works that out, and refuses scaled or imputed values.""",
    "mask_var": """The genes that may be chosen, as booleans or the name of such a column of `var`.
        Each cell's total still counts all genes. `highly_variable` is not used unless named.""",
    "mask_obs": """The cells to use, as booleans or the name of such a column of `obs`. The others
        get no result.""",
    "use_rep": """An embedding in `obsm` to find neighbours in, such as Harmony's or scVI's. By
        default scx computes its own components, and ignores `X_pca`.""",
    "neighbors_key": """A stored graph, such as `"ne"` or scanpy's `"neighbors"`. A clustering
        builds its own if none is named.""",
    "batch_key": """A column of `obs`, or several, such as the donor or the protocol, whose effect
        to remove.""",
    "restrict_to": """A column and some of its labels, such as `("sccfib", ["3"])`: cluster only
        those cells again, into `"3,0"`, `"3,1"` and so on. The key gains `_R`. If scx made the
        column, its `batch_key` and `mask_var` are kept; `batch_key=[]` or an all-true mask turns
        that off.""",
    "truth": "A column of `obs` with known labels.",
    "key": "The name that the result was stored under.",
    "key_added": "Store the results under this name, in place of the one given under Returns.",
    "rng": """The seed: an integer, a NumPy `Generator`, or `None` for a fresh one. The same data
        and seed give the same result on the CPU.""",
    "n_jobs": """The most threads to use, for this call only. By default, the cores that the process
        is allowed, up to `OMP_NUM_THREADS`.""",
    "copy": "Return a changed copy, and leave the argument as it is.",
    "ax": "The axes to draw on, one for each panel. By default a new figure is made.",
    "show": """Show the figure and return `None`, or else return its axes. By default, as
        `scanpy.settings.autoshow` says.""",
}

_HEADING = "Parameters\n----------\n"
_SECTION = re.compile(r"^(?=\w[\w ]*\n-+$)", re.MULTILINE)
_ENTRY = re.compile(r"^(?=\S)", re.MULTILINE)


def with_shared_parameters(docstring: str, names: Iterable[str]) -> str:
    """Describe those of the ``names`` that the docstring does not, and list all in their order."""
    names, (summary, *sections) = list(names), _SECTION.split(inspect.cleandoc(docstring))
    own = sections.pop(0).removeprefix(_HEADING) if _HEADING in "".join(sections[:1]) else ""
    entries = [entry.rstrip() for entry in _ENTRY.split(own) if entry.strip()]
    described = {name for entry in entries for name in _names_of(entry)}
    for name in names:
        if name in SHARED and name not in described:
            text = textwrap.fill(" ".join(SHARED[name].split()), 88, break_on_hyphens=False)
            entries.append(f"{name}\n{textwrap.indent(text, '    ')}")
    places = {name: place for place, name in enumerate(names)}
    entries.sort(key=lambda entry: places.get(_names_of(entry)[0], len(names)))
    parts = [summary, _HEADING + "\n".join(entries), *sections]
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


def _names_of(entry: str) -> list[str]:
    return re.findall(r"\w+", entry.split("\n")[0])
