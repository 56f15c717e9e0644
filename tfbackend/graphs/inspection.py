"""Questions about what a computation's graph contains, function bodies included."""

from __future__ import annotations

import collections
import hashlib
import re
import weakref
from collections.abc import Iterator
from typing import Any

from tfbackend.graphs import bindings, canonical, purify
from tfbackend.language import blocks

PYTHON_OPERATIONS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})

FILE_OPERATIONS = frozenset(
    {
        "CSVDataset", "CSVDatasetV2", "CreateSummaryDbWriter", "CreateSummaryFileWriter",
        "DatasetToTFRecord", "DebugIdentityV2", "DebugIdentityV3", "ExperimentalCSVDataset",
        "ExperimentalDatasetToTFRecord", "ExperimentalMatchingFilesDataset",
        "ExperimentalSqlDataset", "FileSystemSetConfiguration", "FixedLengthRecordDataset",
        "FixedLengthRecordDatasetV2", "GenerateVocabRemapping", "ImmutableConst",
        "InitializeTableFromTextFile", "InitializeTableFromTextFileV2", "LMDBDataset",
        "LoadAndRemapMatrix", "LoadDataset", "MatchingFiles", "MatchingFilesDataset",
        "MergeV2Checkpoints", "ReadFile", "ReaderRead", "ReaderReadUpTo", "ReaderReadUpToV2",
        "ReaderReadV2", "RecordInput", "Restore", "RestoreSlice", "RestoreV2", "Save",
        "SaveDataset", "SaveDatasetV2", "SaveSlices", "SaveV2", "SnapshotChunkDataset",
        "SnapshotDataset", "SnapshotDatasetReader", "SnapshotDatasetV2", "SqlDataset",
        "TFRecordDataset", "TFRecordDatasetV2", "TextLineDataset", "WriteFile",
    }
)  # fmt: skip
# These touch a file only when given a name for one.
_CACHES = frozenset({"CacheDataset", "CacheDatasetV2"})

_WRITES = re.compile("Cache|Print|Save|SnapshotDataset(V2)?$|Write|.*ToTFRecord")

# Every op of TensorFlow's that draws from a seed of its own, or from entropy where it has none.
RANDOM_OPERATIONS = frozenset(
    {
        "AnonymousRandomSeedGenerator", "AnonymousSeedGenerator", "ExperimentalRandomDataset",
        "FixedUnigramCandidateSampler", "FractionalAvgPool", "FractionalMaxPool",
        "GlobalShuffleDataset", "LearnedUnigramCandidateSampler", "LogUniformCandidateSampler",
        "Multinomial", "NonDeterministicInts", "ParameterizedTruncatedNormal", "RandomDataset",
        "RandomDatasetV2", "RandomGamma", "RandomPoisson", "RandomPoissonV2", "RandomShuffle",
        "RandomShuffleQueue", "RandomShuffleQueueV2", "RandomStandardNormal", "RandomUniform",
        "RandomUniformInt", "SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2",
        "SamplingDataset", "ShuffleAndRepeatDataset", "ShuffleAndRepeatDatasetV2", "ShuffleDataset",
        "ShuffleDatasetV2", "ShuffleDatasetV3", "ThreadUnsafeUnigramCandidateSampler", "Timestamp",
        "TruncatedNormal", "UniformCandidateSampler",
    }
)  # fmt: skip

# Kept, because reading a graph that holds a model takes three times the model's memory.
_counts: weakref.WeakKeyDictionary[blocks.CompiledComputation, collections.Counter[str]] = (
    weakref.WeakKeyDictionary()
)


def count_nodes(computation: blocks.CompiledComputation) -> int:
    return _count_operations(computation).total()


def graph_operations(graph_def: Any) -> set[str]:
    return {node.op for node in canonical.all_nodes(graph_def)}


def operations(computation: blocks.CompiledComputation) -> set[str]:
    """The kinds of op in the graph."""
    return set(_count_operations(computation))


def origins(graph: bindings.Graph) -> list[str]:
    """For each output, the first tensor of which it is a plain copy, or else its own name."""
    copies = {
        node.name: node.input[0]
        for node in graph.graph_def.node
        if node.op == "Identity" and len(node.input) == 1
    }

    def origin(name: str) -> str:
        while purify.node_name(name) in copies:
            name = copies[purify.node_name(name)]
        return name

    return list(map(origin, graph.outputs))


def passed_inputs(graph: bindings.Graph) -> list[int | None]:
    """For each output, the position of the input that it only passes on, if there is one."""
    positions = {purify.node_name(name): index for index, name in enumerate(graph.inputs)}
    return [positions.get(purify.node_name(name)) for name in origins(graph)]


def recipes(graph: bindings.Graph) -> list[bytes]:
    """For each output, a digest of the ops that compute it, whatever else is in the graph."""
    functions = {each.signature.name: each for each in graph.graph_def.library.function}

    def definitions(node: Any) -> Iterator[bytes]:
        called = [node.op] if node.op in functions else []
        for key, value in sorted(node.attr.items()):
            names = [each.name for each in (value.func, *value.list.func) if each.name]
            called += names
            if not names and not key.startswith("_"):
                yield key.encode() + value.SerializeToString(deterministic=True)
        for inner in (inner for name in called for inner in functions[name].node_def):
            yield from (inner.op.encode(), *definitions(inner))

    digests: dict[str, bytes] = {}
    for node in purify.needed_in_order(graph.graph_def.node, graph.outputs):
        names = (purify.node_name(name) for name in node.input if not name.startswith("^"))
        parts = [node.op.encode(), *definitions(node), *(digests.get(name, b"") for name in names)]
        digests[node.name] = hashlib.sha256(b"".join(parts)).digest()
    return [digests[purify.node_name(name)] for name in graph.outputs]


def python_operations(computation: blocks.CompiledComputation) -> set[str]:
    """The ops that call back into the Python process that traced them."""
    return operations(computation) & PYTHON_OPERATIONS


def file_operations(computation: blocks.CompiledComputation) -> set[str]:
    """The ops that read or write files."""
    if operations(computation).isdisjoint({*FILE_OPERATIONS, *_CACHES, "PrintV2"}):
        return set()
    graph_def = bindings.read_graph(computation).graph_def
    found = set()
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        empty_strings = {node.name for node in nodes if _is_empty_string(node)}
        for node in nodes:
            caches = node.op in _CACHES and node.input[1].partition(":")[0] not in empty_strings
            prints = node.op == "PrintV2" and _prints_to_file(node)
            if caches or prints or node.op in FILE_OPERATIONS:
                found.add(node.op)
    return found


def written_files(computation: blocks.CompiledComputation) -> set[str]:
    """The ops that write files which an op could read again."""
    return {op for op in file_operations(computation) if _WRITES.match(op)}


def is_random(computation: blocks.CompiledComputation) -> bool:
    """Whether two calls with one argument may give different results."""
    return not operations(computation).isdisjoint(RANDOM_OPERATIONS | PYTHON_OPERATIONS)


def has_own_seed(node: Any) -> bool:
    """Whether the node is a random op with a seed among its attributes."""
    seeds = (node.attr[name].i for name in ("seed", "seed2") if name in node.attr)
    return node.op in RANDOM_OPERATIONS and any(seeds)


def is_tf_data(operation: str) -> bool:
    return "Dataset" in operation or "Iterator" in operation


def _count_operations(computation: blocks.CompiledComputation) -> collections.Counter[str]:
    if (counts := _counts.get(computation)) is None:
        nodes = canonical.all_nodes(bindings.read_graph(computation).graph_def)
        counts = _counts[computation] = collections.Counter(node.op for node in nodes)
    return counts


def _is_empty_string(node: Any) -> bool:
    if node.op != "Const":
        return False
    tensor = node.attr["value"].tensor
    return not tensor.tensor_content and not any(tensor.string_val)


def _prints_to_file(node: Any) -> bool:
    return "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file://")
