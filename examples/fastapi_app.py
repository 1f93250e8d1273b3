"""FastAPI hosting a listener. Run it with `uvicorn fastapi_app:app`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from fastapi import FastAPI

from antelope_scheduler import aio, handler


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.outbox = asyncio.Queue()  # like a connection pool, it belongs to this loop
    await aio.enable_listener(concurrency=10)
    yield
    await aio.shutdown()  # before the resources that the handlers use are closed


app = FastAPI(lifespan=lifespan)


@handler("remind")
async def remind(user: str) -> None:
    await app.state.outbox.put(f"Reminder for {user}")


@app.post("/reminders/{user}")
async def schedule_reminder(user: str, seconds: float = 0) -> None:
    await aio.add_task("remind", timedelta(seconds=seconds), user)


@app.get("/outbox")
async def next_message() -> str:
    message: str = await app.state.outbox.get()
    return message
