"""The tasks extension (`io.modelcontextprotocol/tasks`): calls that outlive their request.

trio cannot move a call to another task. So for a client that declares the extension, a tool runs
in this table's nursery from its start, and the request waits for its end or for `call.detach()`.
"""

import datetime
import secrets
from collections.abc import Awaitable, Callable

import trio

from . import input_requests, jsonrpc, limits, translate
from .handler import Call, Principal
from .jsonrpc import Json, RpcError
from .logs import log
from .settings import Settings
from .subscriptions import SUBJECTS, Event, Fanout

POLL_MS = 250
_SUMMARY = ("taskId", "status", "createdAt", "lastUpdatedAt", "ttlMs", "pollIntervalMs")


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class Task:
    def __init__(self, table: "Tasks", principal: Principal) -> None:
        self.principal = principal
        self.detached = self.done = self.collected = False
        self.state: Json = {}  # What `tasks/get` answers.
        self.scope = trio.CancelScope()
        self.settled = trio.Event()
        self.outcome: Json | RpcError | None = None
        self._table = table
        self._questions: Json = {}
        self._answers: Json = {}
        self._answered = trio.Event()

    async def run(self, work: Callable[[], Awaitable[Json]]) -> None:
        try:
            with self.scope:
                self.outcome = await work()
        except RpcError as error:
            self.outcome = error
        except Exception:
            log.exception("a task failed")
            self.outcome = RpcError(jsonrpc.INTERNAL_ERROR, "Internal error")
        if isinstance(self.outcome, RpcError):
            self._become("failed", error=self.outcome.to_json(), statusMessage=self.outcome.message)
        elif self.outcome is not None:
            self._become("completed", result={"resultType": "complete", **self.outcome})
        self.done = True
        self.settled.set()

    def detach(self) -> None:
        if not self.detached:
            self.state = self._table.admit(self)
            self.detached = True
            self.settled.set()

    def summary(self) -> Json:
        return {name: self.state[name] for name in _SUMMARY}

    def _become(self, status: str, **details: object) -> None:
        if self.detached and not self.done:
            self.state = self.summary() | {"status": status, "lastUpdatedAt": _now(), **details}
            id, tenant = self.state["taskId"], self.principal.tenant
            self._table.fanout.publish(Event.of(SUBJECTS["taskIds"], self.state, id, tenant))

    async def ask(self, named: Json) -> Json:
        self._questions |= named
        self._become("input_required", inputRequests=dict(self._questions))
        try:
            while not named.keys() <= self._answers.keys():
                await self._answered.wait()
        finally:
            self._withdraw(named)
        return {name: self._answers[name] for name in named}

    def _withdraw(self, names: Json) -> None:
        if not self._questions.keys().isdisjoint(names):
            self._questions = translate.without(self._questions, *names)
            if self._questions:
                self._become("input_required", inputRequests=dict(self._questions))
            else:
                self._become("working")

    def answer(self, offered: Json) -> None:
        answers = {
            name: input_requests.checked(name, question, offered[name])
            for name, question in self._questions.items()
            if name in offered
        }
        self._answers |= answers
        self._withdraw(answers)
        self._answered.set()
        self._answered = trio.Event()

    def cancel(self) -> None:
        self._become("cancelled")
        self.done = True
        self.scope.cancel()


class Tasks:
    def __init__(self, settings: Settings, fanout: Fanout) -> None:
        self.fanout = fanout
        self._settings = settings
        self._tenants: dict[str, dict[str, Task]] = {}

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            while True:
                await trio.sleep(5)
                now = trio.current_time()
                for tasks in self._tenants.values():
                    for id in [id for id, task in tasks.items() if task.scope.deadline <= now]:
                        del tasks[id]

    def running(self) -> int:
        return sum(not task.done for tasks in self._tenants.values() for task in tasks.values())

    async def call(self, call: Call, work: Callable[[], Awaitable[Json]]) -> Json:
        """The work's result, or a task if it detaches first."""
        task = call.task = Task(self, call.principal)
        self._nursery.start_soon(task.run, work)
        try:
            await task.settled.wait()
        except trio.Cancelled:
            task.cancel()
            raise
        if task.detached:
            return {"resultType": "task", **task.summary()}
        if isinstance(task.outcome, RpcError):
            raise task.outcome
        return task.outcome or {}

    def admit(self, task: Task) -> Json:
        """Give a task its place and its first state. Only a result that was read makes room."""
        tasks, most = self._tenants.setdefault(task.principal.tenant, {}), self._settings.max_tasks
        if len(tasks) >= most:
            if not (spent := next((id for id, old in tasks.items() if old.collected), None)):
                raise limits.busy(f"Too many tasks: the limit is {most} for each tenant")
            del tasks[spent]
        id = f"{self._settings.replica}.{secrets.token_hex(16)}"
        tasks[id] = task
        task.scope.deadline = trio.current_time() + self._settings.task_ttl
        values = (id, "working", _now(), _now(), int(self._settings.task_ttl * 1000), POLL_MS)
        return dict(zip(_SUMMARY, values, strict=True))

    def find(self, id: str, principal: Principal) -> Task | None:
        task = self._tenants.get(principal.tenant, {}).get(id)
        if task and task.principal.id == principal.id and trio.current_time() < task.scope.deadline:
            return task
        return None

    async def handle(self, call: Call) -> Json:
        """`tasks/get`, `tasks/update` and `tasks/cancel`."""
        call.require_tasks()
        if not (task := self.find(jsonrpc.expect(call.params, "taskId", str), call.principal)):
            raise RpcError(jsonrpc.INVALID_PARAMS, "Unknown task: it may have expired")
        if call.method == "tasks/get":
            task.collected = task.done
            return task.state
        if call.method == "tasks/update":
            task.answer(jsonrpc.expect(call.params, "inputResponses", dict))
        else:
            task.collected |= not task.done
            task.cancel()
        return {}
