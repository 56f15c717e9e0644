"""The parts of a federated program: data sources, references, saved states and releases."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.program.client_id_source import (
    ClientIdDataSource as ClientIdDataSource,
    ClientIdDataSourceIterator as ClientIdDataSourceIterator,
)
from tfbackend.program.context import (
    FederatedContext as FederatedContext,
    check_in_federated_context as check_in_federated_context,
    contains_only_server_placed_data as contains_only_server_placed_data,
)
from tfbackend.program.csv_release import (
    CSVFileReleaseManager as CSVFileReleaseManager,
    CSVKeyFieldnameNotFoundError as CSVKeyFieldnameNotFoundError,
    CSVSaveMode as CSVSaveMode,
)
from tfbackend.program.data_source import (
    FederatedDataSource as FederatedDataSource,
    FederatedDataSourceIterator as FederatedDataSourceIterator,
)
from tfbackend.program.dataset_source import (
    DatasetDataSource as DatasetDataSource,
    DatasetDataSourceIterator as DatasetDataSourceIterator,
)
from tfbackend.program.filtering import (
    FilteringReleaseManager as FilteringReleaseManager,
    NotFilterableError as NotFilterableError,
)
from tfbackend.program.references import (
    MaterializableStructure as MaterializableStructure,
    MaterializableTypeSignature as MaterializableTypeSignature,
    MaterializableValue as MaterializableValue,
    MaterializableValueReference as MaterializableValueReference,
    MaterializedStructure as MaterializedStructure,
    MaterializedValue as MaterializedValue,
    ProgramStateStructure as ProgramStateStructure,
    ProgramStateValue as ProgramStateValue,
    ReleasableStructure as ReleasableStructure,
    ReleasableValue as ReleasableValue,
    materialize_value as materialize_value,
)
from tfbackend.program.release import (
    LoggingReleaseManager as LoggingReleaseManager,
    MemoryReleaseManager as MemoryReleaseManager,
    ReleaseManager as ReleaseManager,
)
from tfbackend.program.release_wrappers import (
    DelayedReleaseManager as DelayedReleaseManager,
    GroupingReleaseManager as GroupingReleaseManager,
    PeriodicReleaseManager as PeriodicReleaseManager,
)
from tfbackend.program.state import (
    FileProgramStateManager as FileProgramStateManager,
    ProgramStateExistsError as ProgramStateExistsError,
    ProgramStateManager as ProgramStateManager,
    ProgramStateNotFoundError as ProgramStateNotFoundError,
)

if TYPE_CHECKING:
    from tfbackend.program.native import (
        NativeFederatedContext as NativeFederatedContext,
        NativeValueReference as NativeValueReference,
    )
    from tfbackend.program.saved_model_release import (
        SavedModelFileReleaseManager as SavedModelFileReleaseManager,
    )
    from tfbackend.program.tensorboard_release import (
        TensorBoardReleaseManager as TensorBoardReleaseManager,
    )

namespaces.publish(
    __name__,
    lazy={
        "tfbackend.program.native": "NativeFederatedContext NativeValueReference",
        "tfbackend.program.saved_model_release": "SavedModelFileReleaseManager",
        "tfbackend.program.tensorboard_release": "TensorBoardReleaseManager",
    },
)
