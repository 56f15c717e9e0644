from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Manifest(_message.Message):
    __slots__ = ("format", "format_version", "fingerprint", "stages", "graphs", "model", "privacy")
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
        __slots__ = ("keras_config", "keras_weight_order")
        KERAS_CONFIG_FIELD_NUMBER: _ClassVar[int]
        KERAS_WEIGHT_ORDER_FIELD_NUMBER: _ClassVar[int]
        keras_config: str
        keras_weight_order: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, keras_config: _Optional[str] = ..., keras_weight_order: _Optional[_Iterable[int]] = ...) -> None: ...
    class Privacy(_message.Message):
        __slots__ = ("noise_multipliers", "clients_per_round", "not_private")
        NOISE_MULTIPLIERS_FIELD_NUMBER: _ClassVar[int]
        CLIENTS_PER_ROUND_FIELD_NUMBER: _ClassVar[int]
        NOT_PRIVATE_FIELD_NUMBER: _ClassVar[int]
        noise_multipliers: _containers.RepeatedScalarFieldContainer[float]
        clients_per_round: float
        not_private: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, noise_multipliers: _Optional[_Iterable[float]] = ..., clients_per_round: _Optional[float] = ..., not_private: _Optional[_Iterable[str]] = ...) -> None: ...
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PRIVACY_FIELD_NUMBER: _ClassVar[int]
    format: str
    format_version: int
    fingerprint: str
    stages: _containers.RepeatedCompositeFieldContainer[Manifest.Stage]
    graphs: _containers.RepeatedCompositeFieldContainer[Manifest.Graph]
    model: Manifest.Model
    privacy: Manifest.Privacy
    def __init__(self, format: _Optional[str] = ..., format_version: _Optional[int] = ..., fingerprint: _Optional[str] = ..., stages: _Optional[_Iterable[_Union[Manifest.Stage, _Mapping]]] = ..., graphs: _Optional[_Iterable[_Union[Manifest.Graph, _Mapping]]] = ..., model: _Optional[_Union[Manifest.Model, _Mapping]] = ..., privacy: _Optional[_Union[Manifest.Privacy, _Mapping]] = ...) -> None: ...
