"""`ClientData` and its kinds."""

from tfbackend import namespaces
from tfbackend.simulation.datasets.client_data import ClientData as ClientData
from tfbackend.simulation.datasets.from_store import StoreClientData as StoreClientData
from tfbackend.simulation.datasets.in_memory import TestClientData as TestClientData
from tfbackend.simulation.datasets.per_file import FilePerUserClientData as FilePerUserClientData
from tfbackend.simulation.datasets.sql import (
    SqlClientData as SqlClientData,
    load_and_parse_sql_client_data as load_and_parse_sql_client_data,
    save_to_sql_client_data as save_to_sql_client_data,
)
from tfbackend.simulation.datasets.transforming import (
    TransformingClientData as TransformingClientData,
)

namespaces.publish(__name__)
