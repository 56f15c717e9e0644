"""The kind of context in which a federated program runs."""

import abc
from typing import Any

from tfbackend.language import context_stack, placements, type_analysis, types


class FederatedContext(context_stack.SyncContext):
    """A context whose calls return at once, with references to their results."""

    @abc.abstractmethod
    def invoke(self, comp: Any, arg: Any) -> Any:
        """Starts the computation, and returns its result's containers, holding references.

        In `arg`, a value at the server may hold references, and one at the clients comes from a
        data source's iterator. A result with anything at the clients is a ValueError.
        """


def contains_only_server_placed_data(type_signature: types.Type) -> bool:
    """Whether the type has only tensors, sequences and structs, at the server or unplaced."""
    if not isinstance(type_signature, types.Type):
        raise TypeError(f"Expected a tff.Type, found a {type(type_signature).__name__}.")
    return type_analysis.contains_only(type_signature, _may_be_at_server)


def _may_be_at_server(node: types.Type) -> bool:
    if isinstance(node, types.FederatedType):
        return node.placement is placements.SERVER
    return isinstance(node, types.TensorType | types.SequenceType | types.StructType)


def check_in_federated_context() -> None:
    """Raises ValueError unless the current context is a `FederatedContext`."""
    current = context_stack.context_stack.current
    if not isinstance(current, FederatedContext):
        raise ValueError(
            f"This needs a FederatedContext, and the current one is a {type(current).__name__}. "
            "Call `tff.framework.set_default_context(tff.program.NativeFederatedContext("
            "tff.backends.native.create_async_local_cpp_execution_context()))` first."
        )
