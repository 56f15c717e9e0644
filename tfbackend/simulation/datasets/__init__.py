"""`ClientData` and its kinds."""

from typing import TYPE_CHECKING

from tfbackend import namespaces as _namespaces

if TYPE_CHECKING:
    from tfbackend.simulation.datasets.client_data import ClientData as ClientData
    from tfbackend.simulation.datasets.from_store import StoreClientData as StoreClientData
    from tfbackend.simulation.datasets.in_memory import TestClientData as TestClientData
    from tfbackend.simulation.datasets.per_file import (
        FilePerUserClientData as FilePerUserClientData,
    )
    from tfbackend.simulation.datasets.sql import SqlClientData as SqlClientData
    from tfbackend.simulation.datasets.sql import (
        load_and_parse_sql_client_data as load_and_parse_sql_client_data,
    )
    from tfbackend.simulation.datasets.sql import save_to_sql_client_data as save_to_sql_client_data
    from tfbackend.simulation.datasets.transforming import (
        TransformingClientData as TransformingClientData,
    )

_EXPORTS = _namespaces.exports(
    {
        "tfbackend.simulation.datasets.client_data": "ClientData",
        "tfbackend.simulation.datasets.from_store": "StoreClientData",
        "tfbackend.simulation.datasets.in_memory": "TestClientData",
        "tfbackend.simulation.datasets.per_file": "FilePerUserClientData",
        "tfbackend.simulation.datasets.sql": """SqlClientData load_and_parse_sql_client_data
            save_to_sql_client_data""",
        "tfbackend.simulation.datasets.transforming": "TransformingClientData",
    }
)

__all__ = sorted(_EXPORTS)

if not TYPE_CHECKING:
    __getattr__ = _namespaces.lazy_names(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return __all__
