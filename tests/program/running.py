"""Runs a coroutine as a federated program would."""

import asyncio

import tfbackend as tff

# One for all the tests, so that each computation is compiled once.
_BACKEND = tff.backends.native.create_async_local_cpp_execution_context()


def run(coroutine):
    with tff.framework.get_context_stack().install(tff.program.NativeFederatedContext(_BACKEND)):
        return asyncio.run(coroutine)


class Late(tff.program.MaterializableValueReference):
    """A value that is ready after so many turns of the event loop."""

    type_signature = None

    def __init__(self, value, turns=0):
        self.value, self.turns, self.reads = value, turns, 0

    async def get_value(self):
        self.reads += 1
        for _ in range(self.turns):
            await asyncio.sleep(0)
        return self.value
