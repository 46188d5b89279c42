"""What every public call does with its arguments before its own work."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from anndata import AnnData

from .containers import is_lazy, take_results, with_annotations_loaded
from .parameters import with_shared_parameters

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def public(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Check the arguments against their annotations, and let ``function`` take lazy objects.

    The function gets a stand-in for each lazy object. If it has a ``copy`` option, it writes to
    its first argument, and the results move to the user's object once it has succeeded.
    Its docstring gains the shared description of each parameter that it leaves out.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as fault:
            raise TypeError(f"{function.__name__}() {fault}") from None
        given = dict(bound.arguments)
        for name, argument in given.items():
            _check(signature.parameters[name], argument)
            if isinstance(argument, AnnData) and is_lazy(argument):
                bound.arguments[name] = with_annotations_loaded(argument)
        with _plain_interrupts():
            result = function(*bound.args, **bound.kwargs)
        first = next(iter(signature.parameters))
        writes = "copy" in signature.parameters and not given.get("copy")
        if writes and bound.arguments[first] is not given[first]:
            take_results(given[first], bound.arguments[first])
        return result

    if function.__doc__:
        call.__doc__ = with_shared_parameters(function.__doc__, signature.parameters)
    return call


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """numba wraps a Ctrl-C in SystemErrors if it arrives in a kernel that returns a tuple."""
    try:
        yield
    except SystemError as error:
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


def _check(parameter: inspect.Parameter, argument: Any) -> None:
    if parameter.annotation == "AnnData" and not isinstance(argument, AnnData):
        remedy = "Wrap it with AnnData()."
        if type(argument).__name__ == "MuData":
            remedy = "Pass its modality of genes, such as mdata['rna']."
        raise TypeError(
            f"{parameter.name} must be an AnnData, got {type(argument).__name__}. {remedy}"
        )
    if parameter.annotation in ("int", "float") and argument is None:
        default = "" if parameter.default is parameter.empty else ", or leave it out"
        raise ValueError(f"{parameter.name}=None is not a number. Pass a number{default}.")
