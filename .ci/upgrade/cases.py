"""Each state that the old release can leave a run in, and what the new one must do with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from backend import BREAK, HANG, PAUSE, REFUSE, Script


@dataclass(frozen=True)
class Called:
    """Waits until the backend has had this call."""

    name: str
    times: int = 1


@dataclass(frozen=True)
class Status:
    """Waits until the run has this status."""

    name: str


@dataclass(frozen=True)
class Action:
    """Acts on the run as an operator."""

    path: str
    body: object = None


Event = Called | Status | Action


@dataclass(frozen=True)
class Case:
    name: str
    script: Script
    # What happens before and after the upgrade.
    old: Sequence[Event]
    new: Sequence[Event]
    # Every call that the new release makes, in order. Calls that are joined by `+` may come in any order.
    calls: str
    # The writes that have been applied and not undone, at the end.
    writes: str
    flow: str = "order"


SUCCEEDED, DEGRADED, FAILED = Status("succeeded"), Status("degraded"), Status("failed")
CANCELLED, STUCK, DISCARDED = Status("cancelled"), Status("stuck"), Status("discarded")
CANCEL, RETRY = Action("cancel"), Action("retry")

ORDER = "lock deposit pay ship notify"
SYNC = "copy-0 copy-1 copy-2 audit flush-0 flush-1"
AMOUNT = 7
OUTPUTS = {
    "order": {"ids": ["lock", "deposit", "pay", "ship"], "half": 3},
    "sync": {"ids": SYNC.split(), "half": 3},
}

ENDED = [
    Case("succeeded", {}, old=[SUCCEEDED], new=[SUCCEEDED], calls="", writes=ORDER),
    Case("succeeded-sync", {}, old=[SUCCEEDED], new=[SUCCEEDED], calls="", writes=SYNC, flow="sync"),
    Case(
        "degraded",
        {"notify": [REFUSE]},
        old=[DEGRADED],
        new=[DEGRADED],
        calls="",
        writes="lock deposit pay ship",
    ),
    Case("failed", {"pay": [REFUSE]}, old=[FAILED], new=[FAILED], calls="", writes="alert"),
    Case(
        "cancelled",
        {"quote": [HANG]},
        old=[Called("quote"), CANCEL, CANCELLED],
        new=[CANCELLED],
        calls="",
        writes="",
    ),
    Case(
        "discarded",
        {"ship": [REFUSE]},
        old=[STUCK, Action("discard"), DISCARDED],
        new=[DISCARDED],
        calls="",
        writes="lock deposit pay alert",
    ),
]

STUCK_RUNS = [
    Case(
        "stuck-in-an-undo",
        {"pay": [REFUSE], "undo-deposit": [REFUSE]},
        old=[STUCK],
        new=[STUCK, RETRY, FAILED],
        calls="undo-deposit undo-lock",
        writes="alert",
    ),
    Case(
        "stuck-past-the-commit",
        {"ship": [REFUSE]},
        old=[STUCK],
        new=[STUCK, RETRY, SUCCEEDED],
        calls="ship notify",
        writes=f"{ORDER} alert",
    ),
    Case(
        "stuck-on-an-unknown-commit",
        {"pay": [BREAK]},
        old=[STUCK],
        new=[STUCK, Action("resolve?step=pay&applied=true", {"id": "pay"}), SUCCEEDED],
        calls="ship notify",
        writes=f"{ORDER} alert",
    ),
]

RUNNING = [
    Case(
        "read-in-flight",
        {"quote": [HANG]},
        old=[Called("quote")],
        new=[SUCCEEDED],
        calls="quote deposit pay ship notify",
        writes=ORDER,
    ),
    Case(
        "write-in-flight",
        {"lock": [HANG]},
        old=[Called("lock")],
        new=[SUCCEEDED],
        calls="lock quote deposit pay ship notify",
        writes=ORDER,
    ),
    Case(
        "write-without-retry-in-flight",
        {"deposit": [HANG]},
        old=[Called("deposit")],
        new=[FAILED],
        calls="undo-deposit undo-lock alert",
        writes="alert",
    ),
    Case(
        "read-in-a-pause",
        {"quote": [PAUSE]},
        old=[Called("quote")],
        new=[SUCCEEDED],
        calls="quote deposit pay ship notify",
        writes=ORDER,
    ),
    Case(
        "write-in-a-pause",
        {"lock": [BREAK, PAUSE]},
        old=[Called("lock", times=2)],
        new=[SUCCEEDED],
        calls="lock quote deposit pay ship notify",
        writes=ORDER,
    ),
    Case(
        "failing-after-the-upgrade",
        {"quote": [HANG], "pay": [REFUSE]},
        old=[Called("quote")],
        new=[FAILED],
        calls="quote deposit pay undo-deposit undo-lock alert",
        writes="alert",
    ),
    Case(
        "commit-in-flight",
        {"pay": [HANG]},
        old=[Called("pay")],
        new=[STUCK, Action("resolve?step=pay&applied=true", {"id": "pay"}), SUCCEEDED],
        calls="alert ship notify",
        writes=f"{ORDER} alert",
    ),
    Case(
        "past-the-commit",
        {"ship": [HANG]},
        old=[Called("ship")],
        new=[SUCCEEDED],
        calls="ship notify",
        writes=ORDER,
    ),
    Case(
        "optional-write-in-flight",
        {"notify": [HANG]},
        old=[Called("notify")],
        new=[DEGRADED],
        calls="",
        writes=ORDER,
    ),
    Case(
        "undoing-by-delete",
        {"pay": [REFUSE], "undo-lock": [HANG]},
        old=[Called("undo-lock")],
        new=[FAILED],
        calls="undo-lock alert",
        writes="alert",
    ),
    Case(
        "undoing-by-post",
        {"pay": [REFUSE], "undo-deposit": [HANG]},
        old=[Called("undo-deposit")],
        new=[STUCK, Action("resolve?step=deposit&applied=true", {}), FAILED],
        calls="alert undo-lock",
        writes="alert",
    ),
    Case(
        "undoing-after-a-cancel",
        {"quote": [HANG], "undo-lock": [HANG]},
        old=[Called("quote"), CANCEL, Called("undo-lock")],
        new=[CANCELLED],
        calls="undo-lock",
        writes="",
    ),
    Case(
        "cancelled-during-a-write",
        {"deposit": [HANG]},
        old=[Called("deposit"), CANCEL],
        new=[CANCELLED],
        calls="undo-deposit undo-lock",
        writes="",
    ),
    Case(
        "in-on-failure",
        {"pay": [REFUSE], "alert": [HANG]},
        old=[Called("alert")],
        new=[FAILED],
        calls="",
        writes="alert",
    ),
    Case(
        "retried-after-being-stuck",
        {"ship": [REFUSE, HANG]},
        old=[STUCK, RETRY, Called("ship", times=2)],
        new=[SUCCEEDED],
        calls="ship notify",
        writes=f"{ORDER} alert",
    ),
    # 0.1.0 stores no rounds, so a `repeat` begins again.
    Case(
        "mid-repeat",
        {"page-1": [HANG]},
        old=[Called("page-1")],
        new=[SUCCEEDED],
        calls="page-0 page-1 page-2 copy-0+copy-1+copy-2 audit flush-0 flush-1",
        writes=SYNC,
        flow="sync",
    ),
    Case(
        "mid-repeat-that-writes",
        {"flush-1": [HANG]},
        old=[Called("flush-1")],
        new=[SUCCEEDED],
        calls="flush-0 flush-1",
        writes=SYNC,
        flow="sync",
    ),
    Case(
        "mid-fan-out",
        {"copy-1": [HANG], "copy-2": [HANG]},
        old=[Called("copy-1"), Called("copy-2")],
        new=[SUCCEEDED],
        calls="copy-1+copy-2 audit flush-0 flush-1",
        writes=SYNC,
        flow="sync",
    ),
    Case(
        "undoing-a-fan-out",
        {"audit": [REFUSE], "undo-copy-0": [HANG], "undo-copy-1": [HANG]},
        old=[Called("undo-copy-0"), Called("undo-copy-1")],
        new=[FAILED],
        calls="undo-copy-0+undo-copy-1",
        writes="",
        flow="sync",
    ),
    Case(
        "in-a-nested-flow",
        {"audit": [HANG]},
        old=[Called("audit")],
        new=[SUCCEEDED],
        calls="audit flush-0 flush-1",
        writes=SYNC,
        flow="sync",
    ),
]

QUEUED = Case(
    "queued",
    {},
    old=[Status("queued")],
    new=[SUCCEEDED],
    calls="stock lock quote deposit pay ship notify",
    writes=ORDER,
)
CANCELLED_IN_THE_QUEUE = Case(
    "cancelled-in-the-queue",
    {},
    old=[Status("queued"), CANCEL, CANCELLED],
    new=[CANCELLED],
    calls="",
    writes="",
)
