"""For those who extend the language: trees, serialization, contexts and executors."""

from tfbackend import namespaces
from tfbackend.compiler.call_dominant import to_call_dominant as to_call_dominant
from tfbackend.compiler.mergeable import MergeableCompForm as MergeableCompForm
from tfbackend.compiler.wire import serialize_computation as serialize_computation
from tfbackend.executors.contexts import local_cpp_executor_factory as local_cpp_executor_factory
from tfbackend.executors.data_descriptors import (
    CardinalityFreeDataDescriptor as CardinalityFreeDataDescriptor,
    CreateDataDescriptor as CreateDataDescriptor,
    DataDescriptor as DataDescriptor,
)
from tfbackend.executors.execution_contexts import (
    AsyncExecutionContext as AsyncExecutionContext,
    SyncExecutionContext as SyncExecutionContext,
)
from tfbackend.executors.executors import (
    ExecutorFactory as ExecutorFactory,
    Ingestable as Ingestable,
    ResourceManagingExecutorFactory as ResourceManagingExecutorFactory,
    RetryableError as RetryableError,
)
from tfbackend.executors.mergeable_context import (
    MergeableCompExecutionContext as MergeableCompExecutionContext,
)
from tfbackend.executors.remote.client import RemoteExecutor as RemoteExecutor
from tfbackend.executors.remote.stubs import (
    RemoteExecutorGrpcStub as RemoteExecutorGrpcStub,
    RemoteExecutorStub as RemoteExecutorStub,
)
from tfbackend.executors.value_protos import (
    deserialize_value as deserialize_value,
    serialize_value as serialize_value,
)
from tfbackend.language.blocks import (
    Block as Block,
    Call as Call,
    CompiledComputation as CompiledComputation,
    ComputationBuildingBlock as ComputationBuildingBlock,
    Data as Data,
    Intrinsic as Intrinsic,
    Lambda as Lambda,
    Literal as Literal,
    Placement as Placement,
    Reference as Reference,
    Selection as Selection,
    Struct as Struct,
    UnexpectedBlockError as UnexpectedBlockError,
)
from tfbackend.language.computation import (
    ConcreteComputation as ConcreteComputation,
    deserialize_computation as deserialize_computation,
)
from tfbackend.language.context_stack import (
    AsyncContext as AsyncContext,
    ContextStack as ContextStack,
    SyncContext as SyncContext,
    get_context_stack as get_context_stack,
    set_default_context as set_default_context,
)
from tfbackend.language.intrinsics import (
    FEDERATED_AGGREGATE as FEDERATED_AGGREGATE,
    FEDERATED_APPLY as FEDERATED_APPLY,
    FEDERATED_BROADCAST as FEDERATED_BROADCAST,
    FEDERATED_EVAL_AT_CLIENTS as FEDERATED_EVAL_AT_CLIENTS,
    FEDERATED_EVAL_AT_SERVER as FEDERATED_EVAL_AT_SERVER,
    FEDERATED_MAP as FEDERATED_MAP,
    FEDERATED_MAP_ALL_EQUAL as FEDERATED_MAP_ALL_EQUAL,
    FEDERATED_SUM as FEDERATED_SUM,
    FEDERATED_VALUE_AT_CLIENTS as FEDERATED_VALUE_AT_CLIENTS,
    FEDERATED_VALUE_AT_SERVER as FEDERATED_VALUE_AT_SERVER,
    FEDERATED_ZIP_AT_CLIENTS as FEDERATED_ZIP_AT_CLIENTS,
    FEDERATED_ZIP_AT_SERVER as FEDERATED_ZIP_AT_SERVER,
)
from tfbackend.language.placements import PlacementLiteral as PlacementLiteral
from tfbackend.language.walks import (
    transform_postorder as transform_postorder,
    transform_preorder as transform_preorder,
    unique_name_generator as unique_name_generator,
)
from tfbackend.runtime.cardinalities import (
    CardinalitiesType as CardinalitiesType,
    CardinalityCarrying as CardinalityCarrying,
    merge_cardinalities as merge_cardinalities,
)

namespaces.publish(__name__)
