"""Calls beside each other, and under whatever the user has done to torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import anndata as ad
import numpy as np
import pytest
import torch
from helpers import contents, run_python
from threadpoolctl import threadpool_info, threadpool_limits

import scx
from scx._threads import thread_budget


def blas_threads():
    """Of the libraries with one limit for the process. The others have one for each thread."""
    pools = threadpool_info()
    return {pool["num_threads"] for pool in pools if pool.get("threading_layer") == "pthreads"}


def analyse(cells):
    adata = scx.tl.igclaps(cells, epochs=3, copy=True)
    scx.tl.integrated_gradients(adata, max_cells=5)
    scx.tl.predict(adata, adata, key="igclaps", key_added="again")
    scores = adata.uns["integrated_gradients"]["scores"]
    return [contents(part) for part in (adata.obs, adata.obsm["X_igclaps"], scores)]


@pytest.fixture(scope="module")
def expected(simulated):
    return analyse(simulated)


@pytest.fixture
def two_blas_threads():
    """Set from a thread that ends, as threadpoolctl would otherwise ignore all the others."""

    def limit(count):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    if not blas_threads():
        pytest.skip("no BLAS here has one limit for the process")
    before = max(blas_threads())
    limit(2)
    assert blas_threads() == {2}
    yield
    limit(before)


def test_fits_in_concurrent_threads_repeat_and_restore_blas(simulated, expected, two_blas_threads):
    state = torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        assert all(found == expected for found in pool.map(analyse, [simulated] * 3))
    assert blas_threads() == {2}
    np.testing.assert_array_equal(torch.get_rng_state(), state)


def test_blas_stays_limited_until_the_last_of_overlapping_calls_ends(two_blas_threads):
    with ThreadPoolExecutor(1) as other_thread:
        first, second = thread_budget(1), thread_budget(1)
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        other_thread.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {2}
        with thread_budget(1):
            assert blas_threads() == {1}


def test_blas_runs_on_one_thread_in_every_thread_of_the_pool():
    """In a new process, as a new thread of MKL starts from what the environment said at import."""
    code = """
from threadpoolctl import ThreadpoolController
from scx._threads import thread_budget, thread_map

def limits(_=None):
    return {pool["num_threads"] for pool in ThreadpoolController().select(user_api="blas").info()}

before = limits()
with thread_budget(2):
    print(max(before, default=1), max(set().union({1}, *thread_map(limits, range(4)))))
assert limits() == before
"""
    two = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    outside, inside = run_python(code, env=os.environ | two | {"MKL_DYNAMIC": "false"}).split()
    if outside == "1":
        pytest.skip("no BLAS here runs on several threads")
    assert inside == "1"


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode", [float64_by_default, torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_torchs_modes_change_nothing(simulated, expected, mode):
    with mode():
        assert analyse(simulated) == expected


def test_later_calls_keep_to_a_chosen_cpu(monkeypatch, tmp_path):
    chosen, free = (scx.datasets.simulate(150, 100, 2, n_markers=10) for _ in range(2))
    scx.tl.igclaps(chosen, device="cpu")
    scx.tl.igclaps(free)
    chosen.write_h5ad(tmp_path / "chosen.h5ad")
    chosen, asked = ad.read_h5ad(tmp_path / "chosen.h5ad"), []
    monkeypatch.setattr(
        "scx._igclaps.runtime.resolve_device", lambda d: asked.append(d) or torch.device("cpu")
    )
    for adata, expected in ((chosen, "cpu"), (free, None)):
        for call in (scx.get.markers, partial(scx.tl.stability, n_rounds=1)):
            asked.clear()
            call(adata, key="igclaps")
            assert set(asked) == {expected}
