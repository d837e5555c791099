"""The checkpointer."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._client import Client, or_shared
from .._loop import await_on, block_on, loop
from .._wire import name_of
from ..options import Named
from . import _claim, _layout
from ._layout import PendingWrite, Record
from ._threads import Threads, address, config_of
from ._writer import Checkpointing, Writing

# Where a config carries its claim. LangGraph keeps names that begin like this out of a checkpoint's metadata.
CLAIM = "__sandstate_claim"


def _is_small(value: object) -> bool:
    return value is None or type(value) in (bool, int, float) or (type(value) is str and len(value) <= 64)


async def _next(checkpoints: AsyncIterator[CheckpointTuple]) -> CheckpointTuple | None:
    return await anext(checkpoints, None)


class SandstateSaver(BaseCheckpointSaver[str]):
    """Keeps each thread in a store of its own, whose name begins with `prefix`. Graphs may be sync or async."""

    def __init__(
        self, *, client: Client | None = None, prefix: str = "langgraph", serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._threads = Threads(or_shared(client), prefix)

    def bind(self, thread_id: str, sandbox: str | Named) -> None:
        """Have each of a thread's checkpoints keep a snapshot of a sandbox. A repeat does nothing."""
        block_on(self._bind(thread_id, sandbox))

    async def abind(self, thread_id: str, sandbox: str | Named) -> None:
        """As `bind`."""
        await await_on(self._bind(thread_id, sandbox))

    async def _bind(self, thread_id: str, sandbox: str | Named) -> None:
        await _claim.bind(self._threads.thread(str(thread_id)), name_of(sandbox))

    def fork(self, config: RunnableConfig, thread_id: str, *, sandbox: str | None = None) -> RunnableConfig:
        """Make a new thread that goes on from a checkpoint, and return its config. Its interrupts ask again.

        The fork of a bound thread gets a new sandbox from that checkpoint's snapshot, which `sandbox` names.
        """
        block_on(self._threads.fork(self.serde, config, str(thread_id), sandbox))
        return {"configurable": {"thread_id": thread_id}}

    async def afork(self, config: RunnableConfig, thread_id: str, *, sandbox: str | None = None) -> RunnableConfig:
        """As `fork`."""
        await await_on(self._threads.fork(self.serde, config, str(thread_id), sandbox))
        return {"configurable": {"thread_id": thread_id}}

    def get_next_version(self, current: str | int | float | None, channel: None) -> str:
        """A version has a random part, or two branches would store their values under one."""
        count = int(str(current or 0).partition(".")[0])
        return f"{count + 1:012}.{secrets.token_hex(8)}"

    def _commit(self, thread_id: str, change: Checkpointing | Writing) -> Future[None]:
        """It is made even if its caller is cancelled."""
        change.done.set_running_or_notify_cancel()
        loop().call_soon_threadsafe(lambda: self._threads.writer(thread_id).add(change))
        return change.done

    def _claim_of(self, config: RunnableConfig, thread_id: str) -> _claim.Claim | None:
        """A node may pass its config on to a graph on another thread, or with another saver."""
        claim: _claim.Claim | None = config["configurable"].get(CLAIM)
        store = _layout.store_name(self._threads.prefix, thread_id) if claim else ""
        return claim if claim and claim.thread.store.name == store else None

    def _putting(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Future[None]:
        thread_id, ns, parent = address(config)
        inline, keys, values = {}, {}, {}
        for channel, value in checkpoint["channel_values"].items():
            version = checkpoint["channel_versions"].get(channel)
            if version is None or _is_small(value):
                inline[channel] = value
                continue
            key = keys[channel] = _layout.value(ns, channel, version)
            if channel in new_versions or not parent:
                values[key] = self.serde.dumps_typed(value)
        dumped = self.serde.dumps_typed({**checkpoint, "channel_values": inline})
        described = self.serde.dumps_typed(get_serializable_checkpoint_metadata(config, metadata))
        record = Record(ns, checkpoint["id"], parent, keys, None, dumped, described)
        change = Checkpointing(self._claim_of(config, thread_id), record, values, metadata.get("source", ""))
        return self._commit(thread_id, change)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._putting(config, checkpoint, metadata, new_versions).result()
        return config_of(*address(config)[:2], checkpoint["id"])

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await asyncio.wrap_future(self._putting(config, checkpoint, metadata, new_versions))
        return config_of(*address(config)[:2], checkpoint["id"])

    def _writing(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Future[None]:
        thread_id, ns, id = address(config)
        pending = [
            PendingWrite(task_path, task_id, WRITES_IDX_MAP.get(channel, index), channel, self.serde.dumps_typed(value))
            for index, (channel, value) in enumerate(writes)
        ]
        cancelled = any(isinstance(value, asyncio.CancelledError) for _, value in writes)
        return self._commit(thread_id, Writing(self._claim_of(config, thread_id), ns, id or "", pending, cancelled))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if writes:
            self._writing(config, writes, task_id, task_path).result()

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if writes:
            await asyncio.wrap_future(self._writing(config, writes, task_id, task_path))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return block_on(self._threads.get(self.serde, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await await_on(self._threads.get(self.serde, config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        checkpoints = self._threads.matching(
            self.serde, config, filter or {}, get_checkpoint_id(before) if before else None, limit
        )
        while found := block_on(_next(checkpoints)):
            yield found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        checkpoints = self._threads.matching(
            self.serde, config, filter or {}, get_checkpoint_id(before) if before else None, limit
        )
        while found := await await_on(_next(checkpoints)):
            yield found

    def delete_thread(self, thread_id: str) -> None:
        block_on(self._threads.delete(str(thread_id)))

    async def adelete_thread(self, thread_id: str) -> None:
        await await_on(self._threads.delete(str(thread_id)))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        block_on(self._threads.delete_for_runs(self.serde, run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await await_on(self._threads.delete_for_runs(self.serde, run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        block_on(self._threads.copy(str(source_thread_id), str(target_thread_id)))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await await_on(self._threads.copy(str(source_thread_id), str(target_thread_id)))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        block_on(self._threads.prune(self.serde, thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await await_on(self._threads.prune(self.serde, thread_ids, strategy))
