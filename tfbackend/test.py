"""Assertions and contexts for testing federated programs."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.language.testing import (
    assert_contains_secure_aggregation,
    assert_contains_unsecure_aggregation,
    assert_not_contains_secure_aggregation,
    assert_not_contains_unsecure_aggregation,
    assert_type_assignable_from,
    assert_types_equivalent,
    assert_types_identical,
    create_runtime_error_context,
    set_no_default_context,
    with_context,
    with_contexts,
)

__all__ = [
    "assert_contains_secure_aggregation",
    "assert_contains_unsecure_aggregation",
    "assert_not_contains_secure_aggregation",
    "assert_not_contains_unsecure_aggregation",
    "assert_type_assignable_from",
    "assert_types_equivalent",
    "assert_types_identical",
    "create_runtime_error_context",
    "set_no_default_context",
    "with_context",
    "with_contexts",
]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
