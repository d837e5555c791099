"""The exceptions. The service has one for each of its error codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .models import Block, Result


class SandstateError(Exception):
    """Any failure. An error code that this release does not know comes as this class."""

    code: str = "internal"


class Invalid(SandstateError):
    """The command is wrong. Nothing changed."""

    code = "invalid"


class TooLarge(SandstateError):
    """The command is past a limit. Nothing changed."""

    code = "too_large"


class Forbidden(SandstateError):
    """The caller may not do that."""

    code = "forbidden"


class NotFound(SandstateError):
    """There is no such sandbox, checkpoint, path, key or the like."""

    code = "not_found"


class AlreadyExists(SandstateError):
    """The name is taken."""

    code = "already_exists"


class Conflict(SandstateError):
    """The present state does not allow it, or a compare-and-set has failed."""

    code = "conflict"


class NoCapacity(SandstateError):
    """No host has room, or the namespace is at its quota."""

    code = "no_capacity"


class Incompatible(SandstateError):
    """No host can load the saved memory, or a later release wrote the data."""

    code = "incompatible"


class Corrupt(SandstateError):
    """Stored data is damaged. The message names it."""

    code = "corrupt"


class StorageFull(SandstateError):
    """The store, the namespace's quota or the guest's disk is full."""

    code = "storage_full"


class Interrupted(SandstateError):
    """A recovery, a rollback, a stop or a deletion ended it."""

    code = "interrupted"


class Unavailable(SandstateError):
    """The service stayed away. The command may or may not have happened."""

    code = "unavailable"


class Internal(SandstateError):
    """A fault of the host, whose own log has more."""

    code = "internal"


_BY_CODE = {kind.code: kind for kind in SandstateError.__subclasses__()}


def _from_wire(error: dict[str, Any]) -> SandstateError:
    made = _BY_CODE.get(error["code"], SandstateError)(error["message"])
    made.code = error["code"]
    return made


class CommandFailed(SandstateError):
    """A command that was run with `check` did not exit with 0."""

    code = "command_failed"

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        how = "timed out" if self.result.timed_out else f"exited with {self.result.exit_code}"
        return f"the command {how}: {self.result.stderr[-1000:]!r}"


class Failure(SandstateError):
    """The recorded failure of a step or a run. Raise one in a workflow to fail its run for good.

    `step` is the name of the step that failed. `code` is the service's, if that refused the step.
    """

    code = "failed"
    step: str | None = None


class WaitTimeout(Failure):
    """The deadline of a run's wait came before its signal."""

    code = "timed_out"


class UnknownOutcome(SandstateError):
    """Raise this in a step that cannot tell what it did. The run blocks until someone settles the step."""

    code = "unknown_outcome"


class RunBlocked(SandstateError):
    """The run needs a person. `block` says why."""

    code = "blocked"

    def __init__(self, run: str, block: Block) -> None:
        super().__init__(run, block)
        self.run, self.block = run, block

    def __str__(self) -> str:
        lines = [f"run {self.run!r} is blocked: {self.block.detail}"]
        for side, call in (("recorded", self.block.recorded), ("replayed", self.block.replayed)):
            if call:
                lines.append(f"{side}: {call.kind} {call.name!r} {call.input}")
        return "\n".join([*lines, self.block.message]).rstrip()


class RunCancelled(SandstateError):
    """The run was cancelled or deleted."""

    code = "cancelled"
