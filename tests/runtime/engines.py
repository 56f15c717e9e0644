"""A fixture that runs a test on the default engine and on the reference executor."""

import pytest

import tfbackend as tff


@pytest.fixture(params=["default", "reference"])
def engine(request):
    stack = tff.framework.get_context_stack()
    context = stack.current
    if request.param == "reference":
        context = tff.backends.test.create_reference_execution_context()
    with stack.install(context):
        yield


on_both_engines = pytest.mark.usefixtures("engine")
