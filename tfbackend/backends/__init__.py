"""The ways to run or compile a computation."""

from typing import TYPE_CHECKING

from tfbackend import namespaces

if TYPE_CHECKING:
    from tfbackend.backends import mapreduce as mapreduce, native as native, test as test

namespaces.publish(__name__, submodules="mapreduce native test")
