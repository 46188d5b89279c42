"""A model as plain entries of ``uns``: the keys, the format version and the migrations.

A dataclass is stored as a dict of its fields. So to store another array, add a field to the
model, and have the last migration supply it for older results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from importlib.metadata import version
from types import UnionType
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np
from scipy import sparse

from .._igclaps.fit import IgclapsSettings
from .._igclaps.model import IgclapsModel
from .._model.clustering import Settings
from .._model.fingerprints import fingerprints_of
from .._model.model import Model
from .._sccfib.fit import SccfibSettings
from .._sccfib.model import SccfibModel
from .._taxonomy.levels import Taxonomy
from .._taxonomy.tree import Tree
from .._transfer.reference import Reference
from .source import genes_only

FORMAT_VERSION = 2

_METHODS = {"sccfib": (SccfibModel, SccfibSettings), "igclaps": (IgclapsModel, IgclapsSettings)}
_PACKAGES = ("scanpy-scx", "scanpy", "anndata", "numpy", "numba", "torch")
_FORMAT_1_LARGEST_SAMPLE = 15_000
# Each look-up reads files, and together they are a good part of a small fit.
_version = cache(version)

Entries = Mapping[str, Any]
_Stored = TypeVar("_Stored")


@dataclass(frozen=True)
class FitRecord:
    """Everything that ``uns[key]`` says of a fit."""

    model: Model
    settings: Settings
    #: Which matrix was read and how, as ``ChosenMatrix.record`` gave it.
    source: dict[str, Any]
    use_rep: str | None
    neighbors_key: str | None
    batch_columns: list[str]


@dataclass(frozen=True)
class TrainedReference:
    reference: Reference
    #: The label of each group of its profiles.
    names: np.ndarray
    #: Of the column that it was trained on, to tell when that has changed.
    checksum: int


def holds_reference(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry


def stamped_entries(stored: Any) -> dict[str, Any]:
    """A dataclass, with the versions of the format and the libraries."""
    versions = {package: _version(package) for package in _PACKAGES}
    return {"format_version": FORMAT_VERSION, "versions": versions, **pack(stored)}


def read_entries(kind: type[_Stored], uns: Entries, key: str, call: str) -> _Stored:
    """Undo :func:`stamped_entries`. ``call`` is the one that wrote them."""
    with _naming_missing_entries(key, f"scx.tl.{call}"):
        _format_of(uns[key], key)
        return unpack(kind, uns[key])


def holds_model(entry: Any) -> bool:
    model = entry.get("model") if isinstance(entry, Mapping) else None
    return isinstance(model, Mapping) and "format_version" in model


def model_entries(model: Model, source: dict[str, Any]) -> dict[str, Any]:
    """What goes in ``uns[key]["model"]``."""
    return {"method": model.method, "source": source, **stamped_entries(model)}


def read_record(entry: Entries, key: str) -> FitRecord:
    """``entry`` is ``uns[key]``, in any format up to today's. It is left as it is."""
    stored = entry["model"]
    found = _format_of(stored, key)
    with _naming_missing_entries(key, f"scx.tl.{stored.get('method', 'sccfib or igclaps')}"):
        params = entry["params"]
        for older in range(found, FORMAT_VERSION):
            stored, params = _MIGRATIONS[older](stored, params)
        model, settings = _METHODS[str(stored["method"])]
        return FitRecord(
            model=unpack(model, stored),
            settings=unpack(settings, params),
            source=dict(stored["source"]),
            use_rep=params["given_rep"],
            neighbors_key=params["given_neighbors_key"],
            batch_columns=[] if params["batch_key"] is None else list(params["batch_key"]),
        )


def pack(value: Any) -> Any:
    if not is_dataclass(value):
        return value
    return {field.name: pack(getattr(value, field.name)) for field in fields(value)}


def unpack(kind: Any, stored: Any) -> Any:
    """Undo :func:`pack`, and what files do to types."""
    if isinstance(kind, UnionType):
        return None if stored is None else unpack(get_args(kind)[0], stored)
    if kind in (bool, int, float, str, sparse.csr_matrix):
        return kind(stored)
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return stored
    kinds = get_type_hints(kind)
    return kind(**{f.name: unpack(kinds[f.name], stored[f.name]) for f in fields(kind)})


def _format_of(stored: Entries, key: str) -> int:
    if (found := int(stored["format_version"])) > FORMAT_VERSION:
        raise ValueError(
            f"uns[{key!r}] has format version {found}, and this scx reads up to "
            f"{FORMAT_VERSION}. Upgrade scanpy-scx."
        )
    return found


@contextmanager
def _naming_missing_entries(key: str, call: str) -> Iterator[None]:
    try:
        yield
    except KeyError as missing:
        raise KeyError(
            f"The model in uns[{key!r}] lacks its entry {missing}, as can happen when files are "
            f"merged or converted. Run {call} again."
        ) from None


def _from_format_1(old: Entries, params: Entries) -> tuple[Entries, Entries]:
    return _model_from_format_1(old, params), {**params, "cpu_only": False}


def _model_from_format_1(old: Entries, params: Entries) -> Entries:
    sample = old["reference"]
    new = {
        "method": old["method"],
        "source": genes_only(old["source"]),
        "genes": {
            "names": old["genes"],
            "shares": old["gene_shares"],
            "importance": old["gene_importance"],
            **_some(old, "candidates", "chosen", "target_sum", "typical_total"),
        },
        "projection": _some(old, "mean", "loadings", "origin"),
        "sample": sample,
        "profiles": None,
    }
    if old["method"] == "igclaps":
        return new | {
            "taxonomy": pack(Taxonomy(old["leaf_clusters"])),
            "fingerprints": None,
            "n_attended": None,
            "sample_inputs": old["reference_inputs"],
            "sample_context": old["reference_context"],
            **_some(old, "architecture", "first_layer", "weights"),
        }
    holds_every_cell = len(sample["leaves"]) != _FORMAT_1_LARGEST_SAMPLE
    return new | {
        "taxonomy": pack(
            Taxonomy(
                old["leaf_clusters"],
                Tree(old["merges"]),
                evidence=old["strengths"],
                threshold=old["threshold"],
            )
        ),
        "fingerprints": fingerprints_of(sample["components"]) if holds_every_cell else None,
        **_some(params, "alpha", "beta"),
        **_some(old, "gene_sums", "graph_view"),
    }


def _some(entries: Entries, *names: str) -> dict[str, Any]:
    return {name: entries[name] for name in names}


#: Each takes a model of that format and its fit's ``params``, and gives both in the next format.
_MIGRATIONS: dict[int, Callable[[Entries, Entries], tuple[Entries, Entries]]] = {1: _from_format_1}
