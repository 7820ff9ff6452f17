"""What only the owner of the process may touch: signals, limits, the heap, the standard streams."""

import contextlib
import gc
import os
import resource
import signal
import sys
import time
from collections.abc import Awaitable, Callable

import trio

from .. import runner, standard_streams
from ..logs import log
from ..settings import Settings

_MOST_DESCRIPTORS = 1 << 20


def run_handler(make: runner.MakeHandler, settings: Settings) -> None:
    """Serve as the command line does."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    soft = hard if 0 < hard < _MOST_DESCRIPTORS else _MOST_DESCRIPTORS
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    server = runner.Runner(make, settings, standard_streams.claim())
    run_process(server.run)
    if server.lost_output:
        sys.exit(1)


def run_process(work: Callable[[], Awaitable[None]]) -> None:
    """Run as the process's whole job: the first SIGTERM or SIGINT cancels, the second exits."""

    async def main() -> None:
        scope = trio.CancelScope()
        async with trio.open_nursery() as nursery:
            await nursery.start(_watch_signals, scope)
            nursery.start_soon(_tend_heap)
            with scope:
                await work()
            nursery.cancel_scope.cancel()

    trio.run(main)


async def _watch_signals(scope: trio.CancelScope, *, task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        async for number in signals:
            if scope.cancel_called:
                os._exit(128 + number)
            log.info("%s: shutting down", signal.Signals(number).name)
            scope.cancel()


async def _tend_heap() -> None:
    """Keep freed memory while there is work, and give it back when there is none."""
    # glibc maps and unmaps any block larger than the largest it has freed so far. Freeing this one
    # spares large messages those page faults, which are half of their cost.
    bytes(31 << 20)
    gc.freeze()  # What was imported stays, and need not be looked at again.
    tended = seen = time.process_time()
    while True:
        await trio.sleep(1)
        before, seen = seen, time.process_time()
        if seen - before < 0.02 and seen - tended > 0.2:
            import ctypes

            gc.collect()
            with contextlib.suppress(AttributeError):  # Only glibc has it.
                ctypes.CDLL(None).malloc_trim(0)
            tended = time.process_time()
