"""A TensorFlow-graph backend and MapReduce packager for federated computations.

Programs written for TensorFlow Federated run with `import tfbackend as tff`. Names are imported
on first use, so that importing the package does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfbackend import namespaces as _namespaces
from tfbackend.language import context_stack as _context_stack

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tfbackend import aggregators as aggregators
    from tfbackend import backends as backends
    from tfbackend import framework as framework
    from tfbackend import learning as learning
    from tfbackend import program as program
    from tfbackend import simulation as simulation
    from tfbackend import structure as structure
    from tfbackend import templates as templates
    from tfbackend import tensorflow as tensorflow
    from tfbackend import test as test
    from tfbackend import types as types
    from tfbackend.language.computation import Computation as Computation
    from tfbackend.language.placements import CLIENTS as CLIENTS
    from tfbackend.language.placements import SERVER as SERVER
    from tfbackend.language.types import FederatedType as FederatedType
    from tfbackend.language.types import FunctionType as FunctionType
    from tfbackend.language.types import SequenceType as SequenceType
    from tfbackend.language.types import StructType as StructType
    from tfbackend.language.types import StructWithPythonType as StructWithPythonType
    from tfbackend.language.types import TensorType as TensorType
    from tfbackend.language.types import Type as Type
    from tfbackend.language.types import TypedObject as TypedObject
    from tfbackend.language.types import to_type as to_type
    from tfbackend.tracing.federated import federated_computation as federated_computation
    from tfbackend.tracing.operators import federated_aggregate as federated_aggregate
    from tfbackend.tracing.operators import federated_broadcast as federated_broadcast
    from tfbackend.tracing.operators import federated_eval as federated_eval
    from tfbackend.tracing.operators import federated_map as federated_map
    from tfbackend.tracing.operators import federated_max as federated_max
    from tfbackend.tracing.operators import federated_mean as federated_mean
    from tfbackend.tracing.operators import federated_min as federated_min
    from tfbackend.tracing.operators import federated_secure_select as federated_secure_select
    from tfbackend.tracing.operators import federated_secure_sum as federated_secure_sum
    from tfbackend.tracing.operators import (
        federated_secure_sum_bitwidth as federated_secure_sum_bitwidth,
    )
    from tfbackend.tracing.operators import federated_select as federated_select
    from tfbackend.tracing.operators import federated_sum as federated_sum
    from tfbackend.tracing.operators import federated_value as federated_value
    from tfbackend.tracing.operators import federated_zip as federated_zip
    from tfbackend.tracing.operators import sequence_map as sequence_map
    from tfbackend.tracing.operators import sequence_reduce as sequence_reduce
    from tfbackend.tracing.operators import sequence_sum as sequence_sum
    from tfbackend.tracing.tensorflow import tensorflow_computation
    from tfbackend.tracing.value import Value as Value
    from tfbackend.tracing.value import to_value as to_value

    tf_computation = tensorflow_computation

_EXPORTS = _namespaces.exports(
    {
        "tfbackend": """aggregators backends framework learning program simulation structure
            templates tensorflow test types""",
        "tfbackend.language.computation": "Computation",
        "tfbackend.language.placements": "CLIENTS SERVER",
        "tfbackend.language.types": """FederatedType FunctionType SequenceType StructType
            StructWithPythonType TensorType Type TypedObject to_type""",
        "tfbackend.tracing.federated": "federated_computation",
        "tfbackend.tracing.operators": """federated_aggregate federated_broadcast federated_eval
            federated_map federated_max federated_mean federated_min federated_secure_select
            federated_secure_sum federated_secure_sum_bitwidth federated_select federated_sum
            federated_value federated_zip sequence_map sequence_reduce sequence_sum""",
        "tfbackend.tracing.tensorflow": "tf_computation=tensorflow_computation",
        "tfbackend.tracing.value": "Value to_value",
    }
)

__all__ = sorted(_EXPORTS)

if not TYPE_CHECKING:  # A checker would take any misspelt name for one that this provides.
    __getattr__ = _namespaces.lazy_names(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _default_context() -> Any:
    return importlib.import_module("tfbackend.executors.contexts").default_context()


_context_stack.context_stack.set_default_factory(_default_context)
