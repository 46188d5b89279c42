"""Run tasks on the user's Dask cluster, or else on the call's own threads."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ._progress import progress
from ._threads import thread_count, thread_pool

_TERMS_PER_SUM = 8
#: The share of a worker's memory that something sent to all of them may take.
_SHARED_MEMORY = 0.1

#: Like ``map``, with a description for the progress bar.
Spread = Callable[[Callable[[Any], Any], Iterable[Any], str], Sequence[Any]]


def is_dask(matrix: Any) -> bool:
    return hasattr(type(matrix), "__dask_graph__")


def tasks_of(function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
    from dask import delayed

    # As a node of its own, the function and the model in it are sent once, not with every task.
    shared = delayed(lambda: function)()
    return [delayed(_call)(shared, *own) for own in arguments]


def compute(tasks: list[Any], description: str) -> Sequence[Any]:
    import dask
    from dask.callbacks import Callback

    if (client := _client()) is not None:
        from distributed import as_completed

        with warnings.catch_warnings():
            # Arrays are in the graph on purpose: scattered ones would be lost with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.compute(tasks)
        try:
            for future in progress(as_completed(futures), description, len(futures)):
                if future.status != "finished":
                    future.result()
            return client.gather(futures)
        finally:
            client.cancel(futures)

    keys = {task.key for task in tasks}
    with progress(None, description, len(tasks)) as bar, thread_pool(thread_count()) as pool:
        after_each = (None, None, None, lambda key, *_: bar.update(key in keys), None)
        return dask.compute(*tasks, pool=pool, callbacks=[*Callback.active, after_each])


def compute_sum(tasks: list[Any], description: str) -> np.ndarray:
    """Only the total reaches the client."""
    from dask import delayed

    steps = [delayed(np.ndim)(task) for task in tasks]
    while len(tasks) > 1:
        starts = range(0, len(tasks), _TERMS_PER_SUM)
        tasks = [delayed(sum)(tasks[start : start + _TERMS_PER_SUM]) for start in starts]
    return compute([*steps, *tasks], description)[-1]


def workers_for(matrix: Any, shared_bytes: int) -> Spread | None:
    """The cluster of a Dask ``matrix``, for work that needs this much on every worker.

    None if they lack the room, or have fewer threads than the call has here.
    """
    if not is_dask(matrix) or (client := _client()) is None:
        return None
    limits = client.run(_memory_limit).values()
    has_room = all(not limit or shared_bytes < _SHARED_MEMORY * limit for limit in limits)
    if not has_room or sum(client.nthreads().values()) < thread_count():
        return None
    return lambda function, items, description: compute(tasks_of(function, zip(items)), description)


def _memory_limit(dask_worker: Any) -> int | None:
    return dask_worker.memory_manager.memory_limit


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _client() -> Any:
    """Clusters and local schedulers report progress in different ways."""
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)
