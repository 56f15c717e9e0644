"""A Keras model, less its weights, as JSON that is the same in every process."""

import collections
import json
from collections.abc import Iterator
from typing import Any

import keras

from tfbackend.learning import keras_names

# The fields that hold layers' names, at any depth of lists or, for named outputs, of dicts.
_NAME_FIELDS = frozenset({"name", "keras_history", "input_layers", "output_layers"})
# Our field, beside Keras's: what layers have learnt or been told that is in no config or weight.
_LAYER_STATE = "layer_state"


def portable_config(model: keras.Model) -> str | None:
    """`model.to_json()` with layers numbered from 0, or None if it cannot be stored."""
    try:
        config = json.loads(model.to_json())
        state = _layer_state(model)
    except (NotImplementedError, TypeError, ValueError):
        return None  # A constructor's arguments, or a vocabulary, cannot be written down.
    objects = [each for each in _dicts(config) if "class_name" in each]
    if any(each["class_name"] == "__lambda__" for each in objects):
        return None  # That is Python byte code, which a package never holds.

    names = []
    for each in objects:
        each.pop("shared_object_id", None)
        name = each["config"].get("name") if isinstance(each.get("config"), dict) else None
        if isinstance(name, str):
            names.append((name, str(each["class_name"])))
    new_names = keras_names.renumbered(names)
    in_use = {each["name"] for each in _dicts(config) if isinstance(each.get("name"), str)}
    if in_use.difference(new_names).isdisjoint(new_names.values()):
        for each in list(_dicts(config)):
            for field in _NAME_FIELDS.intersection(each):
                each[field] = _renamed(each[field], new_names)
    if any(state.values()):
        config[_LAYER_STATE] = state
    return json.dumps(config)


def rebuild(text: str) -> keras.Model:
    """The model that `portable_config` described, with new weights."""
    config = json.loads(text)
    state = config.pop(_LAYER_STATE, None)
    model = keras.models.model_from_json(json.dumps(config))
    for kind, (applies, _, restore) in _KINDS.items() if state else ():
        layers = list(filter(applies, _all_layers(model)))
        if state[kind] and len(layers) != len(state[kind]):
            raise ValueError("its config gives a model with other layers")
        for layer, value in zip(layers, state[kind], strict=False):
            if value is not None:
                restore(layer, value)
    return model


def has_lora(text: str) -> bool:
    """Whether the model that `portable_config` described has a LoRA layer."""
    config = json.loads(text)
    is_listed = any(config.get(_LAYER_STATE, {}).get("lora", ()))
    return is_listed or any(each.get("lora_rank") for each in _dicts(config))


def rebuilt_weights(model: keras.Model) -> list[keras.Variable]:
    """The model's weights, in the order of those of the model that `rebuild` gives."""
    return [weight for layer in _configured_layers(model) for weight in layer.weights]


def _configured_layers(model: Any) -> Iterator[keras.Layer]:
    """The layers that have a config in the model's, in the order that they come back in.

    A layer that two inner models share comes back as two.
    """
    if type(model).__name__ not in ("Functional", "Sequential"):
        yield model
        return
    outputs = None if isinstance(model, keras.Sequential) else model.output
    if isinstance(outputs, collections.OrderedDict):
        # JSON makes it a dict, which Keras sorts, and the outputs' order decides the layers'.
        model = keras.Model(model.input, dict(outputs), name=model.name)
    for layer in model.layers:
        yield from _configured_layers(layer)


def _all_layers(model: keras.Model) -> list[keras.Layer]:
    return [inner for layer in _configured_layers(model) for inner in layer._flatten_layers()]


def is_adapted(layer: keras.Layer) -> bool:
    """Whether the layer computes with something that `adapt` finds and that is no weight."""
    return is_lookup(layer) or isinstance(layer, keras.layers.Discretization)


def check_same_adaptation(loaded: keras.Model, saved: keras.Model) -> None:
    """Keras loses, without a word, what some layers inside a user's own were adapted to."""
    found, wanted = _layer_state(loaded), _layer_state(saved)
    lookups = sum(map(is_lookup, _all_layers(saved)))
    if len(list(filter(None, wanted["vocabularies"]))) < lookups:
        raise ValueError("the package does not hold the vocabulary of each lookup layer")
    if any(found[kind] != wanted[kind] for kind in ("vocabularies", "boundaries")):
        raise ValueError("Keras does not save what one of the layers was adapted to")


def _layer_state(model: keras.Model) -> dict[str, list[Any]]:
    """For each kind of state, that of every layer that can have it; or nothing, if none has."""
    state = {}
    for kind, (applies, read, _) in _KINDS.items():
        values = [read(layer) for layer in _all_layers(model) if applies(layer)]
        state[kind] = values if any(values) else []
    return state


def is_lookup(layer: keras.Layer) -> bool:
    """`TextVectorization` keeps its vocabulary in such a layer too."""
    return isinstance(layer, keras.layers.StringLookup | keras.layers.IntegerLookup)


def _vocabulary(layer: Any) -> dict[str, Any] | None:
    if not layer.lookup_table.size():
        return None
    # `get_vocabulary` would lose the bytes of a token that is not UTF-8; this raises.
    keys, values = (tensor.numpy().tolist() for tensor in layer.lookup_table.export())
    pairs = zip(keys, values, strict=True) if layer.invert else zip(values, keys, strict=True)
    tokens = [token.decode() if isinstance(token, bytes) else token for _, token in sorted(pairs)]
    special = layer.get_vocabulary()[: layer.vocabulary_size() - len(tokens)]
    tokens = [token if isinstance(token, str) else int(token) for token in special] + tokens
    if layer.output_mode != "tf_idf":
        return {"vocabulary": tokens}
    idf_weights = layer.idf_weights_const.numpy().tolist()
    return {"vocabulary": tokens, "idf_weights": idf_weights[: len(tokens)]}


def _set_vocabulary(layer: Any, state: dict[str, Any]) -> None:
    if _vocabulary(layer) == state:
        return
    layer.set_vocabulary(**state)
    # Keras saves an adapted vocabulary as lines of text, and a given one in the layer's config.
    lines = [str(token) for token in state["vocabulary"]]
    if "\n".join(lines).splitlines() != lines:
        layer.input_vocabulary = state["vocabulary"]
        layer.input_idf_weights = state.get("idf_weights")


def _boundaries(layer: Any) -> list[float] | None:
    return None if layer.bin_boundaries is None else list(map(float, layer.bin_boundaries))


def _set_boundaries(layer: Any, boundaries: list[float]) -> None:
    layer.bin_boundaries = boundaries


def _lora(layer: Any) -> list[float] | None:
    return [layer.lora_rank, layer.lora_alpha] if layer.lora_enabled else None


def _set_lora(layer: Any, state: list[float]) -> None:
    if not layer.lora_enabled:  # It is, if the layer has a config of its own in the model's.
        layer.enable_lora(*state)


# Which layers can have each kind of state, how to read it, and how to put it back.
_KINDS: dict[str, tuple[Any, Any, Any]] = {
    "vocabularies": (is_lookup, _vocabulary, _set_vocabulary),
    "boundaries": (
        lambda layer: isinstance(layer, keras.layers.Discretization),
        _boundaries,
        _set_boundaries,
    ),
    "lora": (lambda layer: hasattr(layer, "lora_enabled"), _lora, _set_lora),
}


def _dicts(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _dicts(item)


def _renamed(value: Any, new_names: dict[str, str]) -> Any:
    return keras.tree.map_structure(lambda leaf: new_names.get(leaf, leaf), value)
