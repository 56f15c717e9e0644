"""For those who extend the language: trees, serialization, contexts and executors."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.compiler.call_dominant import to_call_dominant
from tfbackend.compiler.mergeable import MergeableCompForm
from tfbackend.compiler.wire import serialize_computation
from tfbackend.executors.contexts import local_cpp_executor_factory
from tfbackend.executors.data_descriptors import (
    CardinalityFreeDataDescriptor,
    CreateDataDescriptor,
    DataDescriptor,
)
from tfbackend.executors.execution_contexts import AsyncExecutionContext, SyncExecutionContext
from tfbackend.executors.executors import (
    ExecutorFactory,
    Ingestable,
    ResourceManagingExecutorFactory,
    RetryableError,
)
from tfbackend.executors.mergeable_context import MergeableCompExecutionContext
from tfbackend.executors.remote.client import RemoteExecutor
from tfbackend.executors.remote.stubs import RemoteExecutorGrpcStub, RemoteExecutorStub
from tfbackend.executors.value_protos import deserialize_value, serialize_value
from tfbackend.language.blocks import (
    Block,
    Call,
    CompiledComputation,
    ComputationBuildingBlock,
    Data,
    Intrinsic,
    Lambda,
    Literal,
    Placement,
    Reference,
    Selection,
    Struct,
    UnexpectedBlockError,
)
from tfbackend.language.computation import ConcreteComputation, deserialize_computation
from tfbackend.language.context_stack import (
    AsyncContext,
    ContextStack,
    SyncContext,
    get_context_stack,
    set_default_context,
)
from tfbackend.language.intrinsics import (
    FEDERATED_AGGREGATE,
    FEDERATED_APPLY,
    FEDERATED_BROADCAST,
    FEDERATED_EVAL_AT_CLIENTS,
    FEDERATED_EVAL_AT_SERVER,
    FEDERATED_MAP,
    FEDERATED_MAP_ALL_EQUAL,
    FEDERATED_SUM,
    FEDERATED_VALUE_AT_CLIENTS,
    FEDERATED_VALUE_AT_SERVER,
    FEDERATED_ZIP_AT_CLIENTS,
    FEDERATED_ZIP_AT_SERVER,
)
from tfbackend.language.placements import PlacementLiteral
from tfbackend.language.walks import transform_postorder, transform_preorder, unique_name_generator
from tfbackend.runtime.cardinalities import (
    CardinalitiesType,
    CardinalityCarrying,
    merge_cardinalities,
)

__all__ = [
    "FEDERATED_AGGREGATE",
    "FEDERATED_APPLY",
    "FEDERATED_BROADCAST",
    "FEDERATED_EVAL_AT_CLIENTS",
    "FEDERATED_EVAL_AT_SERVER",
    "FEDERATED_MAP",
    "FEDERATED_MAP_ALL_EQUAL",
    "FEDERATED_SUM",
    "FEDERATED_VALUE_AT_CLIENTS",
    "FEDERATED_VALUE_AT_SERVER",
    "FEDERATED_ZIP_AT_CLIENTS",
    "FEDERATED_ZIP_AT_SERVER",
    "AsyncContext",
    "AsyncExecutionContext",
    "Block",
    "Call",
    "CardinalitiesType",
    "CardinalityCarrying",
    "CardinalityFreeDataDescriptor",
    "CompiledComputation",
    "ComputationBuildingBlock",
    "ConcreteComputation",
    "ContextStack",
    "CreateDataDescriptor",
    "Data",
    "DataDescriptor",
    "ExecutorFactory",
    "Ingestable",
    "Intrinsic",
    "Lambda",
    "Literal",
    "MergeableCompExecutionContext",
    "MergeableCompForm",
    "Placement",
    "PlacementLiteral",
    "Reference",
    "RemoteExecutor",
    "RemoteExecutorGrpcStub",
    "RemoteExecutorStub",
    "ResourceManagingExecutorFactory",
    "RetryableError",
    "Selection",
    "Struct",
    "SyncContext",
    "SyncExecutionContext",
    "UnexpectedBlockError",
    "deserialize_computation",
    "deserialize_value",
    "get_context_stack",
    "local_cpp_executor_factory",
    "merge_cardinalities",
    "serialize_computation",
    "serialize_value",
    "set_default_context",
    "to_call_dominant",
    "transform_postorder",
    "transform_preorder",
    "unique_name_generator",
]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
