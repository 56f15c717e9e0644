"""Federated analytics."""

from tfbackend import namespaces
from tfbackend.analytics import differential_privacy as differential_privacy
from tfbackend.analytics.hierarchical.decoder import (
    HierarchicalHistogramDecoder as HierarchicalHistogramDecoder,
)
from tfbackend.analytics.hierarchical.process import (
    build_hierarchical_histogram_process as build_hierarchical_histogram_process,
)

namespaces.publish(__name__, submodules="differential_privacy")
