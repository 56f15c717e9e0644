"""A TensorFlow-graph backend and MapReduce packager for federated computations.

Programs written for TensorFlow Federated run with `import tfbackend as tff`. Names are imported
on first use, so that importing the package does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

from tfbackend import namespaces as _namespaces
from tfbackend.language import context_stack as _context_stack

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tfbackend import (
        aggregators as aggregators,
        analytics as analytics,
        backends as backends,
        framework as framework,
        learning as learning,
        program as program,
        simulation as simulation,
        structure as structure,
        templates as templates,
        tensorflow as tensorflow,
        test as test,
        types as types,
    )
    from tfbackend.language.computation import Computation as Computation
    from tfbackend.language.placements import CLIENTS as CLIENTS, SERVER as SERVER
    from tfbackend.language.types import (
        FederatedType as FederatedType,
        FunctionType as FunctionType,
        SequenceType as SequenceType,
        StructType as StructType,
        StructWithPythonType as StructWithPythonType,
        TensorType as TensorType,
        Type as Type,
        TypedObject as TypedObject,
        to_type as to_type,
    )
    from tfbackend.tracing.federated import federated_computation as federated_computation
    from tfbackend.tracing.operators import (
        federated_aggregate as federated_aggregate,
        federated_broadcast as federated_broadcast,
        federated_eval as federated_eval,
        federated_map as federated_map,
        federated_max as federated_max,
        federated_mean as federated_mean,
        federated_min as federated_min,
        federated_secure_select as federated_secure_select,
        federated_secure_sum as federated_secure_sum,
        federated_secure_sum_bitwidth as federated_secure_sum_bitwidth,
        federated_select as federated_select,
        federated_sum as federated_sum,
        federated_value as federated_value,
        federated_zip as federated_zip,
        sequence_map as sequence_map,
        sequence_reduce as sequence_reduce,
        sequence_sum as sequence_sum,
    )
    from tfbackend.tracing.tensorflow import tf_computation as tf_computation
    from tfbackend.tracing.value import Value as Value, to_value as to_value

_namespaces.publish(
    __name__,
    submodules="""aggregators analytics backends framework learning program simulation structure
        templates tensorflow test types""",
    lazy={
        "tfbackend.language.computation": "Computation",
        "tfbackend.language.placements": "CLIENTS SERVER",
        "tfbackend.language.types": """FederatedType FunctionType SequenceType StructType
            StructWithPythonType TensorType Type TypedObject to_type""",
        "tfbackend.tracing.federated": "federated_computation",
        "tfbackend.tracing.operators": """federated_aggregate federated_broadcast federated_eval
            federated_map federated_max federated_mean federated_min federated_secure_select
            federated_secure_sum federated_secure_sum_bitwidth federated_select federated_sum
            federated_value federated_zip sequence_map sequence_reduce sequence_sum""",
        "tfbackend.tracing.tensorflow": "tf_computation",
        "tfbackend.tracing.value": "Value to_value",
    },
)


def _default_context() -> _context_stack.SyncContext:
    return importlib.import_module("tfbackend.executors.contexts").default_context()


_context_stack.context_stack.set_default_factory(_default_context)
