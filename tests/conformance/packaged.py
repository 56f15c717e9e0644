"""A program whose rounds run from its package, saved and loaded again, on the caller's values."""

import tfbackend as tff
from tfbackend.language import computation, leaves
from tfbackend.mapreduce.package import Package
from tfbackend.runtime import cardinalities, compiled, staged_runner


class Packaged(compiled.CompiledEngine):
    """Is called as the process or the computation is."""

    def __init__(self, program, folder):
        super().__init__()
        Package.from_process(program).save(folder)
        self._package = Package.load(folder)
        self._stages = staged_runner.StagedRunner(self._package.staged)
        self._program, self._round = program, getattr(program, "next", program)

    def runner(self, block):
        return self._stages

    def initialize(self):
        stored = computation.ConcreteComputation.from_building_block(self._package.initialize)
        state = leaves.flatten_value(stored(), stored.type_signature.result)
        return leaves.pack_value(state, self._program.initialize.type_signature.result.member)

    def next(self, *arguments):
        signature = self._round.type_signature
        argument = computation.pack_arguments(signature.parameter, arguments, {})
        count = cardinalities.infer_cardinalities(argument, signature.parameter)[tff.CLIENTS]
        return self.run(None, argument, count, signature.result)

    __call__ = next

    def get_model_weights(self, state):
        stored = self._package.get_model_weights
        weights = leaves.flatten_value(stored(state), stored.type_signature.result)
        return leaves.pack_value(weights, self._program.get_model_weights.type_signature.result)
