"""Federated analytics: frequent strings, distinct counts and histograms."""

from tfbackend import namespaces
from tfbackend.analytics import (
    count_distinct as count_distinct,
    data_processing as data_processing,
    differential_privacy as differential_privacy,
    heavy_hitters as heavy_hitters,
    histogram_processing as histogram_processing,
)
from tfbackend.analytics.heavy_hitters.iblt.factories import IbltFactory as IbltFactory
from tfbackend.analytics.hierarchical.decoder import (
    HierarchicalHistogramDecoder as HierarchicalHistogramDecoder,
)
from tfbackend.analytics.hierarchical.process import (
    build_hierarchical_histogram_process as build_hierarchical_histogram_process,
)

namespaces.publish(
    __name__,
    submodules="""count_distinct data_processing differential_privacy heavy_hitters
        histogram_processing""",
)
