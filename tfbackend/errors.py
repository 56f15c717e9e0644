"""The errors that commands report in a few lines, without a traceback."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and the fix."""


class DamageError(InputError):
    """A file that we stored is missing, or is not as it was written."""


class RunError(RuntimeError):
    """A run began and could not go on."""


class TransientError(RunError):
    """A worker, a server or a connection was lost. The same work may succeed if it is run again."""


class ClientError(RunError):
    """One client's work raised. `position` is its index in the shard."""

    def __init__(self, client_id: str, cause: str, position: int = 0) -> None:
        super().__init__(client_id, cause, position)
        self.client_id = client_id
        self.cause = cause
        self.position = position

    def __str__(self) -> str:
        cause = self.cause if self.cause.isprintable() else repr(self.cause)  # It may quote a cell.
        return f"The work of client {self.client_id!r} failed: {cause}"
