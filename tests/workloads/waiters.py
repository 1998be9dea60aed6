"""Tasks that wait in known places. It writes asyncio's own view of them to the file "truth", prints
"ready PID", and ends with its input. With an argument, it runs under uvloop."""

import asyncio
import os
import sys
from typing import Any


async def call_bank() -> None:
    await asyncio.sleep(3600)


async def transfer(lock: asyncio.Lock) -> None:
    async with lock:
        await call_bank()


async def balance(lock: asyncio.Lock) -> None:
    async with lock:
        pass


async def bystander(lock: asyncio.Lock) -> None:
    async with lock:
        pass
    async with asyncio.Lock():
        await asyncio.Event().wait()


async def convert(slots: asyncio.Semaphore) -> None:
    await slots.acquire()
    await asyncio.Queue[int]().get()


def chain(coroutine: Any) -> list[str]:
    frame = getattr(coroutine, "cr_frame", None)
    if frame is None:
        return []
    place = f"{frame.f_code.co_name} ({os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno})"
    return [place, *chain(coroutine.cr_await)]


async def main() -> None:
    lock, slots = asyncio.Lock(), asyncio.Semaphore(2)
    work = [bystander(lock), transfer(lock), *(balance(lock) for _ in range(3)), *(convert(slots) for _ in range(6))]
    tasks = [asyncio.ensure_future(job) for job in work]
    await asyncio.sleep(0.05)
    with open("truth", "w") as truth:
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            print(";".join(chain(task.get_coro())), file=truth)
    print("ready", os.getpid(), flush=True)
    await asyncio.get_running_loop().run_in_executor(None, sys.stdin.read)
    tasks.clear()


if len(sys.argv) > 1:
    import uvloop

    uvloop.run(main())
else:
    asyncio.run(main())
