"""Contexts for tests.

Every context here runs secure sums, in the clear, so TFF's test contexts are the native ones.
"""

from tfbackend import namespaces
from tfbackend.compiler.intrinsic_bodies import replace_secure_intrinsics_with_bodies
from tfbackend.executors.contexts import (
    create_async_local_cpp_execution_context as create_async_test_cpp_execution_context,
    create_reference_execution_context,
    create_sync_local_cpp_execution_context as create_sync_test_cpp_execution_context,
    set_async_local_cpp_execution_context as set_async_test_cpp_execution_context,
    set_sync_local_cpp_execution_context as set_sync_test_cpp_execution_context,
)

# Type checkers need this list to take a renamed import as public.
__all__ = [
    "create_async_test_cpp_execution_context",
    "create_reference_execution_context",
    "create_sync_test_cpp_execution_context",
    "replace_secure_intrinsics_with_bodies",
    "set_async_test_cpp_execution_context",
    "set_sync_test_cpp_execution_context",
]

namespaces.publish(__name__)
