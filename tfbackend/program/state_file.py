"""The file that holds one version of a program's state.

It is a zip archive. `manifest.json` gives the format's version and describes each leaf. Python's
own scalars stand in the manifest; the bytes of leaf number N are the member `N`.
"""

import json
import zipfile
from typing import Any

import numpy as np

from tfbackend import storage
from tfbackend.errors import InputError
from tfbackend.formats import Format
from tfbackend.language import arrays, dtypes
from tfbackend.program import dataset_source
from tfbackend.program.named_leaves import Path, is_serializable, named_leaves, replace_leaves

FORMAT = Format("program state", version=1)
_MANIFEST = "manifest.json"
_Entry = dict[str, Any]
Snapshot = list[tuple[Path, Any]]


class _ObjectBytes(bytes):
    """What an object gave to be saved."""


def snapshot(state: Any) -> Snapshot:
    """The state's leaves. An iterator or a variable is read now, since it may soon move on."""
    return [(path, _as_it_is_now(leaf)) for path, leaf in named_leaves(state)]


def _as_it_is_now(leaf: Any) -> Any:
    if hasattr(leaf, "numpy"):  # A TensorFlow tensor or variable.
        return leaf.numpy()
    if type(leaf) is dataset_source.DatasetDataSourceIterator:
        return _ObjectBytes(dataset_source.bookmark(leaf))
    return _ObjectBytes(leaf.to_bytes()) if is_serializable(leaf) else leaf


def write(path: str, parts: Snapshot) -> None:
    """Writes the file whole, or not at all."""
    # What was a reference may have become a sequence.
    leaves = [leaf for part_path, part in parts for leaf in named_leaves(part, part_path)]
    with storage.open_write(path, durable=True) as stream, zipfile.ZipFile(stream, "w") as archive:
        entries = []
        for number, (leaf_path, leaf) in enumerate(leaves):
            entry, data = _encode(leaf, leaf_path)
            entries.append({"path": leaf_path, **entry})
            archive.writestr(str(number), data)
        manifest = {"format_version": FORMAT.version, "leaves": entries}
        archive.writestr(_MANIFEST, json.dumps(manifest))


def read(path: str, structure: Any) -> Any:
    """Returns the saved leaves in the containers of `structure`, matched by name."""
    if not storage.is_file(path):
        raise InputError(
            f"{path} is a folder, not a program state of tfbackend. States saved by TensorFlow "
            "Federated cannot be loaded; choose another root_dir."
        )
    try:
        with storage.open_read(path) as stream, zipfile.ZipFile(stream) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            FORMAT.check_version(path, manifest["format_version"])
            saved = {
                tuple(entry["path"]): (entry, archive.read(str(number)))
                for number, entry in enumerate(manifest["leaves"])
            }
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a program state ({error}). Remove it to go on from the "
            "version before."
        ) from error
    wanted = {leaf_path for leaf_path, _ in named_leaves(structure)}
    if different := sorted(wanted ^ saved.keys()):
        holder = "the structure asked for" if different[0] in wanted else "the saved state"
        raise InputError(
            f"{path} is the state of another program: only {holder} has "
            f"{_spell(different[0])}. Use the same program, or another root_dir."
        )
    return replace_leaves(structure, lambda leaf_path, like: _decode(*saved[leaf_path], like))


def _spell(path: Path) -> str:
    return "/".join(path) or "a lone value"


def _encode(leaf: Any, path: Path) -> tuple[_Entry, bytes]:
    if hasattr(leaf, "numpy"):  # A TensorFlow tensor or variable.
        leaf = leaf.numpy()
    if isinstance(leaf, bytes):
        return {"kind": "object" if isinstance(leaf, _ObjectBytes) else "bytes"}, leaf
    if isinstance(leaf, np.ndarray | np.generic) and not isinstance(leaf, str):
        return _encode_array(leaf, path)
    if leaf is None or isinstance(leaf, int | float | str):
        return {"kind": "python", "value": leaf}, b""
    raise TypeError(
        f"The program state cannot be saved: {_spell(path)} is a {type(leaf).__name__}. Use "
        "arrays, numbers, text or None, or give its class to_bytes() and from_bytes(data)."
    )


def _encode_array(array: Any, path: Path) -> tuple[_Entry, bytes]:
    if array.dtype == object:
        items = array.ravel().tolist()
        is_text = all(isinstance(item, str) for item in items)
        if not is_text and not all(isinstance(item, bytes) for item in items):
            raise TypeError(
                f"The program state cannot be saved: {_spell(path)} is an array of objects that "
                "are not all bytes or all text. Give it a numeric dtype, or make it a list."
            )
        lengths, data = arrays.join_strings([item.encode() for item in items] if is_text else items)
        return {"kind": "strings", "shape": array.shape, "sizes": lengths, "text": is_text}, data
    dtype = "bfloat16" if array.dtype == dtypes.BFLOAT16 else array.dtype.str
    kind = "array" if isinstance(array, np.ndarray) else "scalar"
    return {"kind": kind, "dtype": dtype, "shape": array.shape}, array.tobytes()


def _decode(entry: _Entry, data: bytes, like: Any) -> Any:
    match entry["kind"]:
        case "python":
            return entry["value"]
        case "bytes":
            return data
        case "object" if type(like) is dataset_source.DatasetDataSourceIterator:
            return dataset_source.at_bookmark(like, data)
        case "object":
            return type(like).from_bytes(data) if is_serializable(like) else data
        case "strings":
            strings = arrays.split_strings(entry["sizes"], data)
            items = [item.decode() for item in strings] if entry["text"] else strings
            return np.array(items, dtype=object).reshape(entry["shape"])
        case kind:
            array = np.frombuffer(data, entry["dtype"]).reshape(entry["shape"]).copy()
            return array[()] if kind == "scalar" else array
