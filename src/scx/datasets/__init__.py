"""Simulated cells with known labels."""

from ._simulate import simulate

__all__ = ["simulate"]
