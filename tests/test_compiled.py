"""What the kernels assume of numba and llvmlite."""

import ast
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir
from numba import njit
from scipy import sparse

import scx
from scx import _products
from scx._graph import ranking
from scx._sccfib import kernel

PACKAGE = Path(scx.__file__).parent
MODULES = {path: ast.parse(path.read_text("utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}
# Kernels in several files share these. To change one, edit each of those files too.
FROZEN = {"DETECTED": 0, "VALUES": 1, "SQUARES": 2, "PRIOR_CELLS": 2}


def imports(module):
    return [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom)]


def borrowed_by_kernels(module):
    """The names from other files of ours that compiled code reaches."""
    ours = {a.asname or a.name for node in imports(module) if node.level for a in node.names}
    defined, pending = {}, []
    for node in module.body:
        if isinstance(node, ast.FunctionDef):
            defined[node.name] = node.body
            if any(ast.unparse(d).startswith(("njit", "intrinsic")) for d in node.decorator_list):
                pending.append(node.name)
        elif isinstance(node, ast.Assign):
            defined |= {name: [node.value] for name in names_in(node.targets)}
    reached = set()
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += names_in(defined.get(name, []))
    return reached & ours


def names_in(nodes):
    return [part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)]


def test_a_cached_kernel_holds_nothing_that_another_file_can_change():
    """numba would keep the old code after an upgrade that changed only that other file."""
    stale = "from .a import B, C\nD = 2 * B\n@njit(cache=True)\ndef f():\n    return D"
    assert borrowed_by_kernels(ast.parse(stale)) == {"B"}
    for path, module in MODULES.items():
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for borrowed in borrowed_by_kernels(module):
            assert getattr(import_module(name), borrowed) == FROZEN.get(borrowed), (name, borrowed)


def test_only_documented_parts_of_numba_are_imported():
    used = {
        f"{node.module}.{alias.name}"
        for module in MODULES.values()
        for node in imports(module)
        for alias in node.names
        if (node.module or "").startswith("numba.")
    }
    assert used == {"numba.core.cgutils", "numba.extending.intrinsic"}


@pytest.fixture
def pointer_uses(monkeypatch):
    """For each use of a pointer by our own code, whether it did without the pointer's type."""
    uses = []

    def watch(owner, method, keyword):
        original = getattr(owner, method)

        def watched(*args, **kwargs):
            if Path(sys._getframe(1).f_code.co_filename).is_relative_to(PACKAGE):
                uses.append(keyword in kwargs)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, method, watched)

    watch(ir.IRBuilder, "load", "typ")
    watch(ir.IRBuilder, "gep", "source_etype")
    watch(ir.Type, "as_pointer", None)
    return uses


def test_the_gain_compiles_without_typed_pointers(pointer_uses):
    sums = np.random.default_rng(0).uniform(1, 9, (1, 5, kernel.LANES)).astype(np.float32)
    columns, shares = np.array([0, 2, 3], np.int32), np.array([0.2, 0.3, 0.5], np.float32)
    gains, scratch = np.empty(kernel.LANES), np.empty((2, kernel.LANES), np.float32)
    njit(kernel._cell_gains.py_func)(
        columns, shares, sums, -1, np.ones(kernel.LANES, bool), gains, *scratch
    )
    before = sums[0, columns].astype(float)
    after = before + shares[:, None]
    expected = (after * np.log(after) - before * np.log(before)).sum(axis=0)
    np.testing.assert_allclose(gains, expected, rtol=1e-5)
    assert set(pointer_uses) == {True}


def test_the_ranking_compiles_without_typed_pointers(pointer_uses):
    block = np.random.default_rng(0).random((1, 100), np.float32)
    indices, best = np.zeros((1, 5), np.int32), np.full((1, 5), -np.inf, np.float32)
    njit(ranking.keep_largest.py_func)(block, np.array([0]), 0, np.array([-1]), indices, best)
    assert indices[0].tolist() == np.argsort(-block[0])[:5].tolist()
    assert set(pointer_uses) == {True}


def test_the_products_compile_without_typed_pointers(pointer_uses):
    matrix = sparse.random(3, 5, 0.5, "csr", np.float32, 0)
    table, rows = np.ones((5, 80), np.float32), np.zeros((3, 80), np.float32)
    njit(_products._by_rows.py_func)(matrix.indptr, matrix.indices, matrix.data, table, rows, False)
    np.testing.assert_allclose(rows, matrix @ table, rtol=1e-6)
    assert set(pointer_uses) == {True}
