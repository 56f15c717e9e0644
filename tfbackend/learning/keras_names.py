"""Keras numbers the names it makes up across the whole process; we store ones that do not vary."""

import collections
import json
import re
from collections.abc import Iterator
from typing import Any

import keras

# The fields that hold layers' names, at any depth of lists or, for named outputs, of dicts.
_NAME_FIELDS = frozenset({"name", "keras_history", "input_layers", "output_layers"})


def split_number(name: str, class_name: str) -> tuple[str, int] | None:
    """The stem and the number of a name that Keras made up, such as `dense_3`."""
    stem = re.sub(r"_\d+$", "", name)
    if stem.replace("_", "") != class_name.lower():
        return None
    return stem, int(name[len(stem) + 1 :] or 0)


def numbered_name(stem: str, number: int) -> str:
    return f"{stem}_{number}" if number else stem


def portable_config(model: keras.Model) -> str | None:
    """`model.to_json()` with layers numbered from 0, or None if it cannot be stored."""
    try:
        config = json.loads(model.to_json())
    except (NotImplementedError, TypeError, ValueError):
        return None  # A subclass whose constructor's arguments cannot be written down.
    objects = [each for each in _dicts(config) if "class_name" in each]
    if any(each["class_name"] == "__lambda__" for each in objects):
        return None  # That is Python byte code, which a package never holds.

    numbered: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for each in objects:
        each.pop("shared_object_id", None)
        name = each["config"].get("name") if isinstance(each.get("config"), dict) else None
        if isinstance(name, str) and (parts := split_number(name, str(each["class_name"]))):
            numbered[parts[0]][parts[1]] = name
    new_names = {
        names[number]: numbered_name(stem, rank)
        for stem, names in numbered.items()
        for rank, number in enumerate(sorted(names))
    }
    in_use = {each["name"] for each in _dicts(config) if isinstance(each.get("name"), str)}
    if in_use.difference(new_names).isdisjoint(new_names.values()):
        for each in list(_dicts(config)):
            for field in _NAME_FIELDS.intersection(each):
                each[field] = _renamed(each[field], new_names)
    return json.dumps(config)


def _dicts(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _dicts(item)


def _renamed(value: Any, new_names: dict[str, str]) -> Any:
    return keras.tree.map_structure(lambda leaf: new_names.get(leaf, leaf), value)
