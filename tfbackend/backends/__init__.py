"""The ways to run or compile a computation."""

from typing import TYPE_CHECKING

from tfbackend import namespaces

if TYPE_CHECKING:
    from tfbackend.backends import mapreduce, native, test

__all__ = ["mapreduce", "native", "test"]

if not TYPE_CHECKING:
    __getattr__ = namespaces.lazy_names(__name__, namespaces.exports({__name__: " ".join(__all__)}))
