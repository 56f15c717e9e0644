"""Federated analytics."""

from tfbackend import namespaces

namespaces.publish(__name__)
