"""Sandboxes, durable runs and memory for AI agents. Each class has a twin for asyncio, such as `AsyncSandbox`."""

from . import async_runs, runs
from ._async.drive import AsyncDrive
from ._async.files import AsyncFiles
from ._async.process import AsyncProcess
from ._async.run import AsyncRun
from ._async.sandbox import AsyncSandbox
from ._async.store import AsyncStore
from ._async.volume import AsyncVolume
from ._client import Client
from ._sync.drive import Drive
from ._sync.files import Files
from ._sync.process import Process
from ._sync.run import Run
from ._sync.sandbox import Sandbox
from ._sync.store import Store
from ._sync.volume import Volume
from ._writes import Write
from .errors import (
    AlreadyExists,
    CommandFailed,
    Conflict,
    Corrupt,
    Failure,
    Forbidden,
    Incompatible,
    Internal,
    Interrupted,
    Invalid,
    NoCapacity,
    NotFound,
    RunBlocked,
    RunCancelled,
    SandstateError,
    StorageFull,
    TooLarge,
    Unavailable,
    UnknownOutcome,
    WaitTimeout,
)
from .models import (
    Block,
    Call,
    Checkpoint,
    DriveInfo,
    Entry,
    Event,
    FileChange,
    FileInfo,
    Origin,
    Output,
    Preview,
    ProcessInfo,
    Result,
    Rollback,
    RunInfo,
    SandboxInfo,
    StepInfo,
    StoreInfo,
    VolumeInfo,
    Written,
)

__all__ = [
    "AlreadyExists",
    "AsyncDrive",
    "AsyncFiles",
    "AsyncProcess",
    "AsyncRun",
    "AsyncSandbox",
    "AsyncStore",
    "AsyncVolume",
    "Block",
    "Call",
    "Checkpoint",
    "Client",
    "CommandFailed",
    "Conflict",
    "Corrupt",
    "Drive",
    "DriveInfo",
    "Entry",
    "Event",
    "Failure",
    "FileChange",
    "FileInfo",
    "Files",
    "Forbidden",
    "Incompatible",
    "Internal",
    "Interrupted",
    "Invalid",
    "NoCapacity",
    "NotFound",
    "Origin",
    "Output",
    "Preview",
    "Process",
    "ProcessInfo",
    "Result",
    "Rollback",
    "Run",
    "RunBlocked",
    "RunCancelled",
    "RunInfo",
    "Sandbox",
    "SandboxInfo",
    "SandstateError",
    "StepInfo",
    "StorageFull",
    "Store",
    "StoreInfo",
    "TooLarge",
    "Unavailable",
    "UnknownOutcome",
    "Volume",
    "VolumeInfo",
    "WaitTimeout",
    "Write",
    "Written",
    "async_runs",
    "runs",
]
