"""Local computations, written in TensorFlow."""

from tfbackend import namespaces
from tfbackend.compiler.intrinsic_bodies import replace_intrinsics_with_bodies
from tfbackend.tracing.tensorflow import (
    tensorflow_computation as computation,
    transform_args,
    transform_result,
)

# Type checkers need this list to take a renamed import as public.
__all__ = ["computation", "replace_intrinsics_with_bodies", "transform_args", "transform_result"]

namespaces.publish(__name__)
