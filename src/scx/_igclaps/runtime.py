"""Torch's device, threads, modes and random state, borrowed for one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import TypeVar

import torch

from .._threads import thread_map

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Torch's layers draw from one generator for the whole process, so threads take turns.
_one_at_a_time = RLock()


def resolve_device(device: str | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.ones(1, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={device!r} is not available ({str(error).splitlines()[0][:120]}). "
            "Pass device='cpu', or install a build of torch for that GPU."
        ) from None


def map_on(
    device: torch.device, function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[_Result]:
    """On the thread pool for a CPU only. A GPU gains nothing from it, and Apple's can crash."""
    return thread_map(function, items) if device.type == "cpu" else map(function, items)


@contextmanager
def torch_session(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Whatever modes the caller has set, scx trains in float32, with gradients."""
    on_cpu = device.type == "cpu"
    devices = [] if on_cpu else range(torch.accelerator.device_count())
    with (
        _one_at_a_time,
        torch.random.fork_rng(devices, device_type="cuda" if on_cpu else device.type),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
        (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
        try:
            # The steps are small. Torch's threads gain little on them, spin for minutes when the
            # cores are shared, and make results depend on their number.
            torch.set_num_threads(1)
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)
