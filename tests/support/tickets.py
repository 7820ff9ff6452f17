"""A small ticket tracker on aiosqlite, httpx and pydantic."""

import enum
import os
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import aiosqlite
import httpx
from pydantic import BaseModel, Field

from openchrome_ref.asyncio import Call, ToolError, Toolset, elicit, run


class Priority(enum.Enum):
    low = "low"
    high = "high"


class Ticket(BaseModel):
    title: str = Field(min_length=1, max_length=80)
    project: str = Field(pattern=r"^[A-Z]{2,5}$")
    priority: Priority = Priority.low
    due: datetime | None = None
    tags: set[str] = set()


@dataclass
class Row:
    id: int
    title: str
    priority: Priority


tools = Toolset("Tracks tickets.", name="tickets", version="2.3.0")


@tools.lifespan
async def lifespan():
    async with aiosqlite.connect(":memory:") as db, httpx.AsyncClient() as http:
        await db.execute("create table t (id integer primary key, title, priority, due)")
        yield {"db": db, "http": http}


@tools.tool
def estimate(hours: Annotated[float, Field(gt=0)], people: int = 1) -> float:
    """Working days for some hours."""
    return hours / 8 / people


@tools.tool
async def create(ticket: Ticket, call: Call) -> Row:
    """Create a ticket."""
    values = (ticket.title, ticket.priority.value, ticket.due and ticket.due.isoformat())
    cursor = await call.lifespan["db"].execute("insert into t values (null,?,?,?)", values)
    return Row(cursor.lastrowid, ticket.title, ticket.priority)


@tools.tool(read_only=True)
async def search(call: Call, text: str = "") -> list[Row]:
    """Tickets whose title has this text."""
    query = "select id, title, priority from t where title like ?"
    rows = await call.lifespan["db"].execute_fetchall(query, (f"%{text}%",))
    return [Row(id, title, Priority(priority)) for id, title, priority in rows]


@tools.tool
async def sync(pages: int, call: Call) -> str:
    """Pull pages from the upstream tracker."""
    for page in range(pages):
        (await call.lifespan["http"].get(os.environ["TRACKER_URL"])).raise_for_status()
        await call.progress(page + 1, pages)
    return f"{pages} pages"


@tools.tool
async def delete(id: int, call: Call) -> str:
    """Delete a ticket, after asking."""
    answers = await call.ask(sure=elicit(f"Delete {id}?", bool))
    if not answers["sure"]["value"]:
        raise ToolError("Kept")
    await call.lifespan["db"].execute("delete from t where id = ?", (id,))
    return "Deleted"


@tools.resource("ticket://{id}", mime_type="application/json")
async def ticket(id: int, call: Call) -> dict:
    """One ticket."""
    rows = await call.lifespan["db"].execute_fetchall("select title from t where id=?", (id,))
    return {"id": id, "title": rows[0][0]}


@tools.prompt
def triage(project: str, limit: int = 5) -> str:
    """Triage a project."""
    return f"Triage the {limit} oldest tickets of {project}."


if __name__ == "__main__":
    run(tools)
