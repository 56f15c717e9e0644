"""A PCollection of `(client id, data)` pairs, checked and packed as the tasks of a stage."""

from __future__ import annotations

import collections
import numbers
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np

from tfbackend import errors
from tfbackend.data import names, objects
from tfbackend.graphs import sizes
from tfbackend.graphs.columns import Packed, Shard
from tfbackend.language import containers, structure, types
from tfbackend.rounds.messages import Counters, PendingServer, Task
from tfbackend.rounds.round import Round
from tfbackend.rounds.slices import ClientSlice
from tfbackend.runtime import endings
from tfbackend.runtime.arguments import packing

_BATCH_BYTES = 16 << 20
_CLIENT_OVERHEAD_BYTES = 4 << 10
# Ids are compared in groups, since an element for each would cost more than a small client's work.
_ID_GROUPS = 256

_Pair = tuple[str, Any]


def with_tasks(pending: Any, pairs: Any, this_round: Round) -> Any:
    """Adds to the pending server a `Task` for each batch, and `Counters` of those that misfit."""
    batches = (
        pairs
        | "Batch clients" >> beam.BatchElements(_BATCH_BYTES, _BATCH_BYTES, element_size_fn=_bytes)
        | "Read ids" >> beam.Map(_in_order_of_id)
    )
    server = beam.pvalue.AsSingleton(pending)
    tasks = batches | "Pack clients" >> beam.FlatMap(_packed, server, this_round)
    # This has no elements. It joins the tasks so that none is run before the ids are checked.
    checked = (
        batches
        | "List ids" >> beam.FlatMap(_grouped_ids)
        | "Group ids" >> beam.GroupByKey()
        | "Check ids" >> beam.FlatMap(_refuse_repeats)
    )
    # Flink flattens elements as they are encoded, so each input needs the coder of the whole.
    keyed = [
        part | f"Key {name}" >> beam.Map(_unchanged).with_output_types(tuple[Any, Any])
        for name, part in {"server": pending, "tasks": tasks, "check": checked}.items()
    ]
    return keyed | "Join clients" >> beam.Flatten()


def _bytes(pair: Any) -> int:
    return _CLIENT_OVERHEAD_BYTES + sizes.of_value(pair)


def _in_order_of_id(batch: Any) -> Any:
    return sorted(map(_with_text_id, batch), key=lambda pair: pair[0])


def _with_text_id(pair: Any) -> _Pair:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise errors.InputError(
            f"Each client must be a pair of its id and its data, not {names.quoted(pair)}."
        )
    key, data = pair
    is_id = isinstance(key, str | bytes | numbers.Integral) and not isinstance(key, bool)
    if not (is_id and (client := objects.id_text(key))):
        raise errors.InputError(
            f"{names.quoted(key)} is no client id. Use text that is not empty, or whole numbers."
        )
    return client, data


def _grouped_ids(batch: Any) -> Any:
    groups = collections.defaultdict(list)
    for client, _ in batch:
        groups[_hash(client) % _ID_GROUPS].append(client)
    return list(groups.items())


def _refuse_repeats(group: Any) -> Any:
    counts = collections.Counter(client for ids in group[1] for client in ids)
    if repeated := min((client for client, count in counts.items() if count > 1), default=None):
        raise errors.InputError(
            f"The client id {repeated!r} comes {counts[repeated]} times (ids are text, so 1 and "
            "'1' are the same). Give each client one pair with all its data, as GroupByKey does."
        )
    return []


def _packed(batch: Any, server: Any, this_round: Any) -> Any:
    pending: PendingServer = server[1]
    shard, failures = _shard(batch, this_round.program.package.client_type)
    if failures and not this_round.max_failed_fraction:
        first, others = failures[0], [failure.client_id for failure in failures[1:]]
        raise errors.InputError(
            f"The data of client {first.client_id!r} cannot be used. {first.cause}\n"
            + (f"Nor can that of {names.listed(others)}.\n" if others else "")
            + "To leave out clients that fail, pass max_failed_fraction."
        )
    if failures:
        yield 0, Counters(clients=len(failures), failed=len(failures), failures=tuple(failures))
    if len(shard):
        place = (_hash(shard.ids[0]) % this_round.parallelism.tasks, shard.ids[0])
        clients = ClientSlice.holding(shard, this_round.wrap)
        yield place[0], Task(place, pending.context.key, pending.message, [clients])


def _shard(
    batch: Sequence[_Pair], client_type: types.Type
) -> tuple[Shard, list[errors.ClientError]]:
    """The clients whose data fits the type, and an error for each of the others."""
    causes: dict[str, str] = {}

    def each(function: Callable[[Any], Any], pairs: Iterable[_Pair]) -> Iterator[_Pair]:
        for client, data in pairs:
            try:
                yield client, function(data)
            except (TypeError, ValueError) as error:
                causes[client] = str(error)

    def pack(values: Iterable[Any]) -> list[Packed]:
        return packing.pack_clients(list(values), client_type)

    fitting = dict(each(_selector(client_type), batch))
    try:
        leaves = pack(fitting.values())
    except (TypeError, ValueError):
        alone = each(lambda data: pack([data]), fitting.items())
        fitting = {client: fitting[client] for client, _ in alone}
        leaves = pack(fitting.values())
    failures = [errors.ClientError(*failure) for failure in sorted(causes.items())]
    return Shard(list(fitting), leaves), failures


def _selector(wanted: types.Type) -> Callable[[Any], Any]:
    """A function that drops the fields that the type lacks. Packing judges all that is left."""
    if isinstance(wanted, types.SequenceType):
        return _row_selector(_selector(wanted.element))
    if isinstance(wanted, types.StructType):
        return _field_selector(wanted)
    return _unchanged


def _row_selector(select: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def select_rows(rows: Any) -> Any:
        if isinstance(rows, str | bytes | Mapping | np.ndarray) or not isinstance(rows, Iterable):
            return rows
        # A list, since rows that are read twice to find a misfit may come from an iterator.
        return list(map(select, endings.whole(rows)))

    return select_rows


def _field_selector(wanted: types.StructType) -> Callable[[Any], Any]:
    selectors = [(name, _selector(child)) for name, child in structure.iter_elements(wanted)]

    def select_fields(record: Any) -> Any:
        if isinstance(record, beam.Row):
            record = record.as_dict()
        given = record if isinstance(record, Mapping) else dict(containers.fields(record) or ())
        if all(name is not None and name in given for name, _ in selectors) and selectors:
            return tuple(select(given[name]) for name, select in selectors)
        if type(record) in (tuple, list) and len(record) == len(selectors):
            return tuple(select(part) for (_, select), part in zip(selectors, record, strict=True))
        return record

    return select_fields


def _unchanged(value: Any) -> Any:
    return value


def _hash(client: str) -> int:
    return zlib.crc32(client.encode())
