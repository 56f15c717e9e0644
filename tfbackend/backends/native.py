"""Running computations in this process, and compiling them for an executor."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.runtime.contexts import (
    create_async_local_cpp_execution_context,
    create_sync_local_cpp_execution_context,
    set_async_local_cpp_execution_context,
    set_sync_local_cpp_execution_context,
)

__all__ = [
    "create_async_local_cpp_execution_context",
    "create_sync_local_cpp_execution_context",
    "set_async_local_cpp_execution_context",
    "set_sync_local_cpp_execution_context",
]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
