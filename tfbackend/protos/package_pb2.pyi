from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Manifest(_message.Message):
    __slots__ = ("format", "format_version", "fingerprint", "stages", "graphs", "model", "privacy", "op_libraries", "no_evaluation")
    class Stage(_message.Message):
        __slots__ = ("has_custom_aggregate",)
        HAS_CUSTOM_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
        has_custom_aggregate: bool
        def __init__(self, has_custom_aggregate: _Optional[bool] = ...) -> None: ...
    class Graph(_message.Message):
        __slots__ = ("role", "nodes_before_grappler")
        ROLE_FIELD_NUMBER: _ClassVar[int]
        NODES_BEFORE_GRAPPLER_FIELD_NUMBER: _ClassVar[int]
        role: str
        nodes_before_grappler: int
        def __init__(self, role: _Optional[str] = ..., nodes_before_grappler: _Optional[int] = ...) -> None: ...
    class Model(_message.Message):
        __slots__ = ("keras_config", "keras_weight_order", "weight_tree")
        KERAS_CONFIG_FIELD_NUMBER: _ClassVar[int]
        KERAS_WEIGHT_ORDER_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_TREE_FIELD_NUMBER: _ClassVar[int]
        keras_config: str
        keras_weight_order: _containers.RepeatedScalarFieldContainer[int]
        weight_tree: Manifest.Node
        def __init__(self, keras_config: _Optional[str] = ..., keras_weight_order: _Optional[_Iterable[int]] = ..., weight_tree: _Optional[_Union[Manifest.Node, _Mapping]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ("name", "kind", "number", "parts", "position", "lora_scale", "inputs", "outputs", "follows")
        NAME_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        PARTS_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        LORA_SCALE_FIELD_NUMBER: _ClassVar[int]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        FOLLOWS_FIELD_NUMBER: _ClassVar[int]
        name: str
        kind: str
        number: int
        parts: _containers.RepeatedCompositeFieldContainer[Manifest.Node]
        position: int
        lora_scale: float
        inputs: _containers.RepeatedScalarFieldContainer[str]
        outputs: _containers.RepeatedScalarFieldContainer[str]
        follows: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., number: _Optional[int] = ..., parts: _Optional[_Iterable[_Union[Manifest.Node, _Mapping]]] = ..., position: _Optional[int] = ..., lora_scale: _Optional[float] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ..., follows: _Optional[_Iterable[int]] = ...) -> None: ...
    class OpLibrary(_message.Message):
        __slots__ = ("ops", "file", "distribution", "version")
        OPS_FIELD_NUMBER: _ClassVar[int]
        FILE_FIELD_NUMBER: _ClassVar[int]
        DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        ops: _containers.RepeatedScalarFieldContainer[str]
        file: str
        distribution: str
        version: str
        def __init__(self, ops: _Optional[_Iterable[str]] = ..., file: _Optional[str] = ..., distribution: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...
    class Privacy(_message.Message):
        __slots__ = ("noise_multipliers", "clients_per_round", "not_private", "noises", "leaks", "tree_state", "has_short_tails")
        NOISE_MULTIPLIERS_FIELD_NUMBER: _ClassVar[int]
        CLIENTS_PER_ROUND_FIELD_NUMBER: _ClassVar[int]
        NOT_PRIVATE_FIELD_NUMBER: _ClassVar[int]
        NOISES_FIELD_NUMBER: _ClassVar[int]
        LEAKS_FIELD_NUMBER: _ClassVar[int]
        TREE_STATE_FIELD_NUMBER: _ClassVar[int]
        HAS_SHORT_TAILS_FIELD_NUMBER: _ClassVar[int]
        noise_multipliers: _containers.RepeatedScalarFieldContainer[float]
        clients_per_round: float
        not_private: _containers.RepeatedScalarFieldContainer[str]
        noises: _containers.RepeatedCompositeFieldContainer[Manifest.Noise]
        leaks: _containers.RepeatedScalarFieldContainer[str]
        tree_state: _containers.RepeatedScalarFieldContainer[int]
        has_short_tails: bool
        def __init__(self, noise_multipliers: _Optional[_Iterable[float]] = ..., clients_per_round: _Optional[float] = ..., not_private: _Optional[_Iterable[str]] = ..., noises: _Optional[_Iterable[_Union[Manifest.Noise, _Mapping]]] = ..., leaks: _Optional[_Iterable[str]] = ..., tree_state: _Optional[_Iterable[int]] = ..., has_short_tails: _Optional[bool] = ...) -> None: ...
    class Noise(_message.Message):
        __slots__ = ("multiplier", "clients_per_round", "tree")
        MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
        CLIENTS_PER_ROUND_FIELD_NUMBER: _ClassVar[int]
        TREE_FIELD_NUMBER: _ClassVar[int]
        multiplier: float
        clients_per_round: float
        tree: Manifest.Tree
        def __init__(self, multiplier: _Optional[float] = ..., clients_per_round: _Optional[float] = ..., tree: _Optional[_Union[Manifest.Tree, _Mapping]] = ...) -> None: ...
    class Tree(_message.Message):
        __slots__ = ("warmup", "period")
        WARMUP_FIELD_NUMBER: _ClassVar[int]
        PERIOD_FIELD_NUMBER: _ClassVar[int]
        warmup: int
        period: int
        def __init__(self, warmup: _Optional[int] = ..., period: _Optional[int] = ...) -> None: ...
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PRIVACY_FIELD_NUMBER: _ClassVar[int]
    OP_LIBRARIES_FIELD_NUMBER: _ClassVar[int]
    NO_EVALUATION_FIELD_NUMBER: _ClassVar[int]
    format: str
    format_version: int
    fingerprint: str
    stages: _containers.RepeatedCompositeFieldContainer[Manifest.Stage]
    graphs: _containers.RepeatedCompositeFieldContainer[Manifest.Graph]
    model: Manifest.Model
    privacy: Manifest.Privacy
    op_libraries: _containers.RepeatedCompositeFieldContainer[Manifest.OpLibrary]
    no_evaluation: str
    def __init__(self, format: _Optional[str] = ..., format_version: _Optional[int] = ..., fingerprint: _Optional[str] = ..., stages: _Optional[_Iterable[_Union[Manifest.Stage, _Mapping]]] = ..., graphs: _Optional[_Iterable[_Union[Manifest.Graph, _Mapping]]] = ..., model: _Optional[_Union[Manifest.Model, _Mapping]] = ..., privacy: _Optional[_Union[Manifest.Privacy, _Mapping]] = ..., op_libraries: _Optional[_Iterable[_Union[Manifest.OpLibrary, _Mapping]]] = ..., no_evaluation: _Optional[str] = ...) -> None: ...
