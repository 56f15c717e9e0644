"""Local computations, written in TensorFlow."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.compiler.intrinsic_bodies import replace_intrinsics_with_bodies
from tfbackend.tracing.tensorflow import tensorflow_computation as computation
from tfbackend.tracing.tensorflow import transform_args, transform_result

__all__ = ["computation", "replace_intrinsics_with_bodies", "transform_args", "transform_result"]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
