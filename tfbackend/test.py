"""Assertions and contexts for testing federated programs."""

from tfbackend import namespaces
from tfbackend.language.testing import (
    assert_contains_secure_aggregation as assert_contains_secure_aggregation,
    assert_contains_unsecure_aggregation as assert_contains_unsecure_aggregation,
    assert_not_contains_secure_aggregation as assert_not_contains_secure_aggregation,
    assert_not_contains_unsecure_aggregation as assert_not_contains_unsecure_aggregation,
    assert_type_assignable_from as assert_type_assignable_from,
    assert_types_equivalent as assert_types_equivalent,
    assert_types_identical as assert_types_identical,
    create_runtime_error_context as create_runtime_error_context,
    set_no_default_context as set_no_default_context,
    with_context as with_context,
    with_contexts as with_contexts,
)

namespaces.publish(__name__)
