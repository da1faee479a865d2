"""Carries calls between blocking code and the event loop that serves it."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_NOT_BLOCKING = "a blocking client needs a plain function; use ackgate.connect for async handlers"

# Clients share one loop, since gRPC's asyncio API copes badly with several.
_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _loop_lock:
        if not _loop:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="ackgate", daemon=True).start()
        return _loop


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    loop = background_loop()
    if asyncio._get_running_loop() is loop:
        coroutine.close()
        raise RuntimeError("on_settled must not call the blocking client")
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()


class _Pool:
    """As many threads as have been needed at once, which `concurrency` bounds.

    ThreadPoolExecutor refuses work once the main thread has ended, which would fail every message
    of a consumer that runs in another thread.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], None], asyncio.Event]] = SimpleQueue()
        # Only the loop uses this.
        self._idle = 0

    async def run(self, call: Callable[[], None]) -> None:
        """Returns when the call does, even if cancelled: a revoked handler keeps its slot."""
        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._serve, name="ackgate-handler", daemon=True).start()
        ended = asyncio.Event()
        self._calls.put((call, ended))
        while not ended.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await ended.wait()
        self._idle += 1

    def _serve(self) -> None:
        loop = background_loop()
        while True:
            call, ended = self._calls.get()
            call()
            # An idle thread must not keep its last message in memory.
            del call
            loop.call_soon_threadsafe(ended.set)


_pool = _Pool()


def in_thread(handler: Callable[[T], object]) -> Callable[[T], Awaitable[None]]:
    if inspect.iscoroutinefunction(handler):
        raise TypeError(_NOT_BLOCKING)

    async def run(argument: T) -> None:
        errors: list[BaseException] = []

        def call() -> None:
            try:
                result = handler(argument)
                # Acking here would lose a message whose work never ran.
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError(_NOT_BLOCKING)
            except BaseException as error:
                errors.append(error)

        await _pool.run(call)
        for error in errors:
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                raise error
            # StopIteration cannot leave a coroutine, and SystemExit would end the shared loop.
            raise RuntimeError(f"the handler raised {error!r}") from error

    return run
