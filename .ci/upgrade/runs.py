"""One run of a case: how it is submitted and driven, and what must hold of it afterwards."""

from dataclasses import dataclass

from backend import Backend
from cases import AMOUNT, OUTPUTS, Action, Called, Case, Event, Status
from servers import Answer, Server, ask, expect, unanswered_post, wait_for


@dataclass(frozen=True)
class Client:
    name: str
    has_key: bool
    user: str | None = None


# The two clients with keys choose the same ones. 0.1.0 tells them apart by their headers, so each has its own run.
CLIENTS = [
    Client("no-key", has_key=False),
    Client("key", has_key=True),
    Client("caller", has_key=True, user="ann"),
]
# This one waits for its result, and disconnects while its run is queued. 0.1.0 promises to run it all the same.
IMPATIENT_CLIENT = Client("impatient", has_key=False)


def without_wording(result: Answer) -> object:
    """A release may reword an error's `detail`."""
    return result.body | {"error": result.body.get("error", {}) | {"detail": None}}


class Run:
    def __init__(self, case: Case, client: Client, backend: Backend, old: Server) -> None:
        self.case = case
        self.client = client
        self.backend = backend
        self.name = f"{case.name}.{client.name}"
        self.old_call_count = 0
        self.old_result: Answer | None = None
        backend.scripts[self.name] = case.script
        self.id = self.queue_and_disconnect(old) if client == IMPATIENT_CLIENT else self.start(old)

    def start(self, server: Server) -> str:
        answer = self.submit(server)
        expect(f"{self.name}: the answer to its request", answer.status, 202)
        return str(answer.location).removeprefix("/runs/")

    def queue_and_disconnect(self, server: Server) -> str:
        """The run is found by its status, so no other may be queued."""
        wait_for("queued runs", lambda: len(server.stored("&status=queued")), 0)
        with unanswered_post(server.port, f"/{self.case.flow}", {"run": self.name, "amount": AMOUNT}):
            wait_for("queued runs", lambda: len(server.stored("&status=queued")), 1)
        return next(iter(server.stored("&status=queued")))

    def submit(self, server: Server, *, amount: int = AMOUNT, waits: bool = False) -> Answer:
        headers = {} if waits else {"prefer": "respond-async"}
        if self.client.has_key:
            headers["idempotency-key"] = self.case.name
        if self.client.user:
            headers |= {"x-user": self.client.user, "authorization": f"Bearer token-of-{self.client.user}"}
        return ask(server.port, "POST", f"/{self.case.flow}", {"run": self.name, "amount": amount}, headers)

    def result(self, server: Server) -> Answer:
        return ask(server.port, "GET", f"/runs/{self.id}")

    def call_names(self) -> list[str]:
        return [call.request.name for call in self.backend.calls(self.name)]

    def play(self, event: Event, server: Server, since: float) -> None:
        match event:
            case Called(name, times):
                wait_for(f"calls of {name}", lambda: self.call_names().count(name), times, since)
            case Status(name):
                wait_for("its status", lambda: self.result(server).body["status"], name, since)
            case Action(path, body):
                answer = ask(server.admin_port, "POST", f"/api/stored/{self.id}/{path}", body)
                expect(f"{path} is taken ({answer})", answer.status in (202, 204), True)

    def check_key(self, server: Server) -> None:
        if self.client.has_key:
            answer = self.submit(server)
            expect(f"a repeat of its key ({answer})", answer.location, f"/runs/{self.id}")
            expect("its key with another input", self.submit(server, amount=AMOUNT + 1).status, 422)

    def check_result(self, server: Server) -> None:
        result = self.result(server)
        if self.old_result:
            expect("its result", without_wording(result), without_wording(self.old_result))
        if result.body["status"] in ("succeeded", "degraded"):
            expect("its output", result.body["output"], OUTPUTS[self.case.flow])
            if self.client.has_key:
                expect("the answer to a repeat", self.submit(server, waits=True).body, result.body["output"])
        shown = ask(server.admin_port, "GET", f"/api/stored/{self.id}")
        expect("the status that an operator sees", shown.body.get("status"), result.body["status"])

    def check_calls(self) -> None:
        names = self.call_names()[self.old_call_count :]
        found, rest = [], names
        for group in self.case.calls.split():
            size = group.count("+") + 1
            found.append("+".join(sorted(rest[:size])))
            rest = rest[size:]
        expect("the new release's calls", " ".join(found + rest).strip(), self.case.calls)

    def check_writes(self) -> None:
        """A backend that applies each key once must be left with each of the case's writes, once."""
        calls = self.backend.calls(self.name)
        first = {call.request.name: call.request for call in reversed(calls)}
        for request in (call.request for call in calls):
            expect("a call that was sent again", request, first[request.name])
            expect(f"the user of {request.name}", request.user, self.client.user)
        applied = {call.request for call in calls if call.is_applied_write()}
        expect("distinct keys", len({write.key for write in applied}), len(applied))
        undone = {write.undoes_key for write in applied}
        standing = [write.name for write in applied if not write.undoes_key and write.key not in undone]
        expect("the writes that stand", sorted(standing), sorted(self.case.writes.split()))
