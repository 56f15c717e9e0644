"""A pretrained BERT encoder as a Keras model, from raw text to one vector for each text.

It uses only TensorFlow's own ops, tokenizer included, so an export needs no other library.
"""

import json
import sys
import unicodedata
from pathlib import Path
from typing import Any

import huggingface_hub
import keras
import safetensors.numpy
import tensorflow as tf

SPACE = r"[\t\n\r\p{Z}]"
INVISIBLE = r"[\p{C}\x{FFFD}]"
# Each punctuation mark and each Chinese character is a word of its own.
ALONE = (
    r"[[:punct:]\p{P}\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)
TOO_LONG = r"\S{101,}"


@keras.saving.register_keras_serializable("bert")
class Tokenizer(keras.layers.Layer):
    """BERT's WordPiece ids for a batch of texts, cut at `max_tokens` and padded with zeros."""

    def __init__(self, vocabulary: list[str], uncased: bool, max_tokens: int, **kwargs: Any):
        super().__init__(**kwargs)
        ids = {piece: index for index, piece in enumerate(vocabulary)}
        self._first, self._last, self._unknown = ids["[CLS]"], ids["[SEP]"], ids["[UNK]"]
        self._longest = max(len(piece.encode()) for piece in vocabulary)
        self._max_pieces = max_tokens - 2
        self._ids = _table(ids, default=-1)
        self._plain = _table(_plain_characters(), default="?") if uncased else None

    def compute_output_spec(self, texts: Any) -> Any:
        return keras.KerasTensor([texts.shape[0], None], "int32")

    def call(self, texts: tf.Tensor) -> tf.Tensor:
        words = self._words(texts)[:, : self._max_pieces]
        ids = words.with_values(self._pieces(words.values)).merge_dims(1, 2)
        column = tf.ones_like(texts, tf.int32)[:, None]
        parts = [column * self._first, ids[:, : self._max_pieces], column * self._last]
        return tf.concat(parts, axis=1).to_tensor()

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")  # Marks any bad bytes.
        texts = tf.strings.regex_replace(tf.strings.regex_replace(texts, SPACE, " "), INVISIBLE, "")
        if self._plain is not None:
            characters = tf.strings.unicode_split(texts, "UTF-8")
            plain = self._plain.lookup(characters.values)
            plain = characters.with_values(tf.where(plain == "?", characters.values, plain))
            texts = tf.strings.reduce_join(plain, axis=1)
        texts = tf.strings.regex_replace(texts, ALONE, r" \0 ")
        return tf.strings.split(tf.strings.regex_replace(texts, TOO_LONG, "[UNK]"))

    def _pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Takes the longest known piece off the front of every word, until nothing is left."""
        lengths = tf.range(self._longest, 0, -1)

        def take(rest: tf.Tensor, prefix: tf.Tensor, pieces: tf.Tensor) -> Any:
            ids = self._ids.lookup(prefix + tf.strings.substr(rest[:, None], 0 * lengths, lengths))
            best = tf.argmax(ids >= 0, axis=1)
            piece = tf.where(rest == "", 0, tf.gather(ids, best, batch_dims=1))
            size = tf.strings.length(rest)
            rest = tf.strings.substr(rest, tf.minimum(tf.gather(lengths, best), size), size)
            return rest, tf.constant("##"), tf.concat([pieces, piece[:, None]], axis=1)

        _, _, pieces = tf.while_loop(
            lambda rest, *_: tf.reduce_any(rest != ""),
            take,
            (words, tf.constant(""), tf.zeros([tf.size(words), 0], tf.int32)),
            shape_invariants=tuple(map(tf.TensorShape, ([None], [], [None, None]))),
        )
        is_known = tf.reduce_all(pieces >= 0, axis=1, keepdims=True)
        unknown = tf.one_hot(0, tf.shape(pieces)[1], on_value=self._unknown)
        pieces = tf.where(is_known, pieces, unknown)
        return tf.ragged.boolean_mask(pieces, pieces > 0)


def load(model: str, max_tokens: int = 128) -> keras.Model:
    """The encoder in a folder, or of that name on the Hugging Face hub.

    It gives the mean of a text's token vectors. Its layers are named as in the checkpoint.
    """
    config = json.loads(_file(model, "config.json").read_bytes())
    kind = [config.get("model_type"), config.get("hidden_act")]
    if [*kind, config.get("position_embedding_type", "absolute")] != ["bert", "gelu", "absolute"]:
        raise ValueError(f"{model} is not a plain BERT model. Choose one that is.")
    vocabulary = _file(model, "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    settings = json.loads(_file(model, "tokenizer_config.json").read_bytes())
    uncased = settings.get("do_lower_case", True)
    max_tokens = min(max_tokens, config["max_position_embeddings"])
    encoder = _encoder(Tokenizer(vocabulary, uncased, max_tokens, name="tokenizer"), config)

    # Some checkpoints have a prefix, or older names for a normalisation's weights.
    saved = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
        for name, array in safetensors.numpy.load_file(_file(model, "model.safetensors")).items()
    }
    for layer in encoder.layers:
        for weight, part in zip(layer.weights, ("weight", "bias"), strict=False):
            array = saved[f"{layer.name}.{part}"]
            weight.assign(array.T if isinstance(layer, keras.layers.Dense) else array)
    return encoder


def _file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    if Path(model).is_absolute() or model.startswith("."):
        raise FileNotFoundError(f"There is no folder {model}.")
    return Path(huggingface_hub.hf_hub_download(model, name))


def _encoder(tokenizer: Tokenizer, config: dict[str, Any]) -> keras.Model:
    layers, ops = keras.layers, keras.ops
    width, heads = config["hidden_size"], config["num_attention_heads"]

    def embed(name: str, rows: str, ids: Any) -> Any:
        return layers.Embedding(config[rows], width, name=f"embeddings.{name}_embeddings")(ids)

    def normalise(name: str, x: Any) -> Any:
        epsilon = config["layer_norm_eps"]
        return layers.LayerNormalization(epsilon=epsilon, name=f"{name}.LayerNorm")(x)

    def add_and_normalise(name: str, x: Any, update: Any) -> Any:
        return normalise(name, x + layers.Dense(width, name=f"{name}.dense")(update))

    texts = keras.Input([], dtype="string", name="text")
    ids = tokenizer(texts)
    is_token = ids > 0
    x = embed("word", "vocab_size", ids) + embed("token_type", "type_vocab_size", ids * 0)
    x += embed("position", "max_position_embeddings", ops.cumsum(ops.ones_like(ids), axis=1) - 1)
    x = normalise("embeddings", x)
    for index in range(config["num_hidden_layers"]):
        name = f"encoder.layer.{index}"
        query, key, value = (
            layers.Reshape([-1, heads, width // heads])(
                layers.Dense(width, name=f"{name}.attention.self.{role}")(x)
            )
            for role in ("query", "key", "value")
        )
        mask = ops.expand_dims(ops.expand_dims(is_token, 1), 1)
        mixed = layers.Reshape([-1, width])(ops.dot_product_attention(query, key, value, mask=mask))
        x = add_and_normalise(f"{name}.attention.output", x, mixed)
        wide = layers.Dense(config["intermediate_size"], "gelu", name=f"{name}.intermediate.dense")
        x = add_and_normalise(f"{name}.output", x, wide(x))
    return keras.Model(texts, layers.GlobalAveragePooling1D()(x, mask=is_token), name="bert")


def _plain_characters() -> dict[str, str]:
    """Each character that has an accent or is a capital, and what it is without either."""
    plain = {}
    for character in filter(str.isprintable, map(chr, range(sys.maxunicode + 1))):
        parts = unicodedata.normalize("NFD", character)
        stripped = "".join(part for part in parts if unicodedata.category(part) != "Mn").lower()
        if stripped != character:
            plain[character] = stripped
    return plain


def _table(entries: dict[str, Any], default: Any) -> tf.lookup.StaticHashTable:
    rows = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
    return tf.lookup.StaticHashTable(rows, default)
