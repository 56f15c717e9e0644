"""Running computations in this process, and compiling them for an executor."""

from tfbackend import namespaces
from tfbackend.compiler.mergeable import (
    compile_to_mergeable_comp_form as compile_to_mergeable_comp_form,
)
from tfbackend.compiler.native_form import (
    desugar_and_transform_to_native as desugar_and_transform_to_native,
    transform_to_native_form as transform_to_native_form,
)
from tfbackend.executors.contexts import (
    create_async_local_cpp_execution_context as create_async_local_cpp_execution_context,
    create_sync_local_cpp_execution_context as create_sync_local_cpp_execution_context,
    set_async_local_cpp_execution_context as set_async_local_cpp_execution_context,
    set_sync_local_cpp_execution_context as set_sync_local_cpp_execution_context,
)
from tfbackend.executors.mergeable_context import (
    create_mergeable_comp_execution_context as create_mergeable_comp_execution_context,
    set_mergeable_comp_execution_context as set_mergeable_comp_execution_context,
)

namespaces.publish(__name__)
