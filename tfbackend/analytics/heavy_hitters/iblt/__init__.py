"""Invertible Bloom lookup tables (IBLTs): sketches of strings that can be summed, and then read."""

from tfbackend import namespaces
from tfbackend.analytics.heavy_hitters.iblt.chunkers import (
    CharacterEncoding as CharacterEncoding,
    create_chunker as create_chunker,
)
from tfbackend.analytics.heavy_hitters.iblt.decoders import (
    IbltDecoder as IbltDecoder,
    IbltTensorDecoder as IbltTensorDecoder,
    decode_iblt_tensor_tf as decode_iblt_tensor_tf,
    decode_iblt_tf as decode_iblt_tf,
)
from tfbackend.analytics.heavy_hitters.iblt.discovery import (
    build_iblt_computation as build_iblt_computation,
)
from tfbackend.analytics.heavy_hitters.iblt.encoders import (
    IbltEncoder as IbltEncoder,
    IbltTensorEncoder as IbltTensorEncoder,
)
from tfbackend.analytics.heavy_hitters.iblt.factories import (
    ClippingIbltFactory as ClippingIbltFactory,
)
from tfbackend.analytics.heavy_hitters.iblt.hashers import (
    CoupledHyperEdgeHasher as CoupledHyperEdgeHasher,
    RandomHyperEdgeHasher as RandomHyperEdgeHasher,
)
from tfbackend.analytics.heavy_hitters.iblt.layout import DEFAULT_REPETITIONS as DEFAULT_REPETITIONS

namespaces.publish(__name__)
