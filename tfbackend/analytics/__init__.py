"""Federated analytics: frequent strings, distinct counts and histograms."""

from tfbackend import namespaces
from tfbackend.analytics import (
    count_distinct as count_distinct,
    data_processing as data_processing,
    heavy_hitters as heavy_hitters,
    histogram_processing as histogram_processing,
)
from tfbackend.analytics.heavy_hitters.iblt.factories import IbltFactory as IbltFactory

namespaces.publish(
    __name__,
    submodules="count_distinct data_processing heavy_hitters histogram_processing",
)
