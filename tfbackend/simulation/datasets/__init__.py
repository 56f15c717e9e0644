"""`ClientData` and its kinds, and the published datasets."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.simulation.datasets.client_data import ClientData as ClientData
from tfbackend.simulation.datasets.from_store import StoreClientData as StoreClientData
from tfbackend.simulation.datasets.in_memory import TestClientData as TestClientData
from tfbackend.simulation.datasets.mixing import (
    build_dataset_mixture as build_dataset_mixture,
    build_single_label_dataset as build_single_label_dataset,
    build_synthethic_iid_datasets as build_synthethic_iid_datasets,
)
from tfbackend.simulation.datasets.per_file import FilePerUserClientData as FilePerUserClientData
from tfbackend.simulation.datasets.sql import (
    SqlClientData as SqlClientData,
    load_and_parse_sql_client_data as load_and_parse_sql_client_data,
    save_to_sql_client_data as save_to_sql_client_data,
)
from tfbackend.simulation.datasets.transforming import (
    TransformingClientData as TransformingClientData,
)

if TYPE_CHECKING:
    from tfbackend.simulation.datasets import (
        cifar100 as cifar100,
        emnist as emnist,
        shakespeare as shakespeare,
        stackoverflow as stackoverflow,
    )

namespaces.publish(__name__, submodules="cifar100 emnist shakespeare stackoverflow")
