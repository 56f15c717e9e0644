"""Which weights of two Keras models are paired, whatever names Keras made up for them."""

import keras
import pytest
from keras import layers

from tfbackend.learning import keras_tree, weight_matching


def chain(*parts, name=None, inputs=4):
    """A number is a nameless Dense layer of that width; a pair is a name and a width."""
    made = [part if isinstance(part, keras.Layer) else dense(part) for part in parts]
    return keras.Sequential([keras.Input([inputs]), *made], name=name)


def dense(part):
    name, units = part if isinstance(part, tuple) else (None, part)
    return layers.Dense(units, name=name, kernel_initializer="zeros")


def tree(model):
    return keras_tree.of_model(model, model.weights)


def matched(source, target):
    def fits(one, other):
        return source.weights[one].shape == target.weights[other].shape

    return weight_matching.match(tree(source), tree(target), fits)


def layer_pairs(source, target):
    """For models of Dense layers: the index of each target's source. None if there is doubt."""
    found = matched(source, target)
    if found.doubtful:
        return None
    pairs = {other // 2: one // 2 for one, other in found.sure}
    assert len(found.sure) == 2 * len(pairs), "A layer was taken in part."
    return pairs


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ([8, 8, 8, 1], [8, 8, 8, 1], {0: 0, 1: 1, 2: 2, 3: 3}),
        ([8, 8, 1], [8, 8, 3], {0: 0, 1: 1}),  # A new head.
        ([8, 8, 8], [8, 8, 3], {0: 0, 1: 1}),  # The old head is shaped like a hidden layer.
        ([8, 8], [8, 8, 1], {0: 0, 1: 1}),
        ([8, 1], [8, 8, 1], {0: 0, 2: 1}),
        ([8, 1], [6, 1], {}),  # The head's bias fits, and its kernel does not.
        ([8, 8, 1], [8, 8, 8, 1], None),
        ([8, 8, 8, 1], [8, 8, 1], None),
        ([8, 8, 1], [8, ("extra", 8), 8, 1], {0: 0, 2: 1, 3: 2}),
        ([("a", 4), ("b", 4)], [("b", 4), ("a", 4)], {0: 1, 1: 0}),
        ([("a", 4), ("b", 4)], [("a", 4), ("c", 4)], {0: 0}),
        ([4, 4], [4, ("new_head", 4)], None),
        ([8, 1], [8, ("new_head", 1)], {0: 0}),
        ([4, 4], [("a", 4), ("b", 4)], {0: 0, 1: 1}),  # Only the names are new.
        ([4, ("a", 4)], [4, ("a", 4), 4], {0: 0, 1: 1}),
    ],
)
def test_chains_of_layers(source, target, expected):
    assert layer_pairs(chain(*source), chain(*target)) == expected


@pytest.mark.parametrize(("old", "new"), [(None, None), ("base", "base"), (None, "base")])
def test_a_model_is_found_inside_another(old, new):
    base, whole = chain(4, 4, name=old), chain(chain(4, 4, name=new), 4)
    assert layer_pairs(base, whole) == layer_pairs(whole, base) == {0: 0, 1: 1}


def test_named_layers_are_found_in_a_model_that_now_groups_them():
    target = chain(chain(("a", 4), ("b", 4), name="body"), ("head", 4))
    assert layer_pairs(chain(("a", 4), ("b", 4), ("head", 4)), target) == {0: 0, 1: 1, 2: 2}


def test_a_name_holds_only_within_its_model():
    source = chain(chain(("proj", 4), name="user"), ("head", 1))
    assert layer_pairs(source, chain(chain(("proj", 4), name="item"), ("head", 1))) == {1: 1}


def towers(left, right, drops_left=False):
    x = keras.Input([4])
    a, b = left(x), right(x)
    a, b = (layers.Dropout(0.1)(a), b) if drops_left else (a, layers.Dropout(0.1)(b))
    return keras.Model(x, layers.Concatenate()([a, b]))


def test_branches_that_keras_lists_in_another_order_are_not_swapped():
    assert layer_pairs(towers(dense(3), dense(3)), towers(dense(3), dense(3), True)) is None
    found = layer_pairs(towers(dense(2), dense(3)), towers(dense(2), dense(3), True))
    assert found == {0: 1, 1: 0}


def branched(form, side, widths):
    """A model with a tower of those widths for each key, and its layers by key and depth."""
    made = {"trunk": dense(4)}

    def tower(key, x):
        for depth, width in enumerate(widths[key]):
            x = made.setdefault(f"{key}{depth}", dense(width))(x)
        return x

    if side == "inputs":
        ends = {key: keras.Input([4], name=None if form == "list" else key) for key in widths}
        other = made["trunk"](sum(keras.ops.mean(tower(*each), 1, True) for each in ends.items()))
    else:
        other = keras.Input([4])
        trunk = made["trunk"](other)
        ends = {key: tower(key, trunk) for key in widths}
        if form == "named":
            ends = {key: layers.Identity(name=key)(x) for key, x in ends.items()}
    ends = ends if form == "dict" else list(ends.values())
    if form == "merged":
        ends = sum(keras.ops.mean(x, 1) for x in ends)
    return keras.Model(*((ends, other) if side == "inputs" else (other, ends))), made


def taken(source, target):
    """For each of the target's layers that has one, its source. None if there is doubt."""
    found = matched(source[0], target[0])
    ones, others = (
        [next(key for key in made if any(w is x for x in made[key].weights)) for w in model.weights]
        for model, made in (source, target)
    )
    return None if found.doubtful else {others[j]: ones[i] for i, j in found.sure}


@pytest.mark.parametrize("side", ["inputs", "outputs"])
@pytest.mark.parametrize("form", ["dict", "named"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("ab", "ab"), ("ab", "bc"), ("abc", "cab"), ("b", "ab"), ("ab", "b"), ("ab", "cd")],
)
def test_a_branch_goes_by_the_name_of_its_input_or_output(side, form, old, new):
    source, target = (branched(form, side, dict.fromkeys(keys, (4, 4))) for keys in (old, new))
    assert taken(source, target) == {key: key for key in source[1].keys() & target[1].keys()}


def test_an_only_output_with_a_new_name_is_a_new_head():
    source, target = (branched("dict", "outputs", {key: [1]}) for key in "ab")
    assert taken(source, target) == {"trunk": "trunk"}


@pytest.mark.parametrize(
    ("form", "side"), [("list", "inputs"), ("list", "outputs"), ("merged", "outputs")]
)
@pytest.mark.parametrize(
    ("old", "new", "is_refused"),
    [
        ({"a": [8, 1], "b": [8, 3]}, {"a": [8, 1], "b": [8, 3]}, False),
        ({"a": [8, 1], "b": [8, 3]}, {"a": [8, 1], "b": [8, 5]}, False),
        ({"a": [8, 1], "b": [8, 3]}, {"b": [8, 3], "c": [8, 5]}, True),
        ({"a": [8, 1], "b": [8, 3]}, {"b": [8, 3]}, True),
        ({"a": [1], "b": [3]}, {"c": [1], "b": [3], "a": [1]}, True),
        ({"a": [4, 4]}, {"a": [4], "b": [4]}, True),
    ],
)
def test_branches_with_no_names_are_taken_only_where_they_lay(form, side, old, new, is_refused):
    found = taken(branched(form, side, old), branched(form, side, new))
    assert found is None if is_refused else found and all(a == b for a, b in found.items())


def test_a_model_with_named_outputs_is_found_under_a_new_head():
    source, (base, made) = (branched("dict", "outputs", {"a": [4], "b": [4]}) for _ in range(2))
    x, head = keras.Input([4]), dense(4)
    target = keras.Model(x, {"c": head(sum(base(x).values()))})
    assert taken(source, (target, made | {"head": head})) == {key: key for key in made}


def test_a_shared_layer_can_be_split_and_two_cannot_be_joined():
    def model(one, other):
        return chain(chain(one, name="left"), chain(other, name="right"))

    shared = dense(4)
    assert layer_pairs(model(shared, shared), model(4, 4)) == {0: 0, 1: 0}
    assert layer_pairs(model(shared, shared), model(shared, shared)) == {0: 0}
    assert layer_pairs(model(4, 4), model(shared, shared)) is None


class Block(keras.Layer):
    def __init__(self, attributes=("first", "second")):
        super().__init__()
        for attribute in attributes:
            setattr(self, attribute, dense(4))
        self.others = [dense((f"{self.name}_gate", 4))]
        self.scale = self.add_weight(shape=[], initializer="ones")

    def call(self, x):
        return self.scale * self.others[0](self.second(self.first(x)))


def test_an_attribute_names_its_layer():
    source, target = chain(Block()), chain(Block(("second", "first")))
    pairs = {
        (id(source.weights[i]), id(target.weights[j])) for i, j in matched(source, target).sure
    }
    assert (id(source.layers[0].first.kernel), id(target.layers[0].first.kernel)) in pairs
    assert len(pairs) == len(target.weights)


class Towers(keras.Layer):
    """Makes a layer for each key, in that order, and has `hold` put them into attributes."""

    def __init__(self, keys, hold):
        super().__init__()
        made = {key: dense(4) for key in keys}
        self.layer_of = lambda key: made[key]
        for name, held in hold(made).items():
            setattr(self, name, held)

    def call(self, x):
        return self.layer_of("left")(x) - self.layer_of("right")(x)


@pytest.mark.parametrize(
    ("hold", "path"),
    [
        (lambda made: {"towers": made}, "towers/left/kernel"),
        (lambda made: {key: [one] for key, one in made.items()}, "left/dense/kernel"),
        (lambda made: {f"_{key}": (one,) for key, one in made.items()}, "_left/dense/kernel"),
        (lambda made: {"by": {key: [one] for key, one in made.items()}}, "by/left/dense/kernel"),
    ],
    ids=["dict", "lists", "private tuples", "dict of lists"],
)
def test_layers_in_dicts_and_lists_are_not_swapped(hold, path):
    source, target = chain(Towers(["left", "right"], hold)), chain(Towers(["right", "left"], hold))
    found = matched(source, target)
    pairs = {(id(source.weights[i]), id(target.weights[j])) for i, j in found.sure}
    for key in ("left", "right"):
        assert tuple(id(m.layers[0].layer_of(key).kernel) for m in (source, target)) in pairs
    assert not found.doubtful and f"towers/{path}" in tree(source).paths().values()


def test_paths_do_not_depend_on_what_was_built_before():
    def build():
        recurrent = layers.Bidirectional(layers.SimpleRNN(2, recurrent_initializer="zeros"))
        return chain(layers.Reshape([2, 2]), recurrent, Block(), 2, 1)

    first, second = build(), build()
    assert tree(first) == tree(second)
    paths = set(tree(first).paths().values())
    assert {"dense_1/bias", "block/first/kernel", "block/block_gate/bias", "block/scale"} < paths
    one, other = ([weight.path for weight in each.weights] for each in (first, second))
    assert one != other and keras_tree.of_variables(one) == keras_tree.of_variables(other)
