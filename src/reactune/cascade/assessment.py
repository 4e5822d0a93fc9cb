"""Whether a cascade is worth training for, from the log alone."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from pydantic import BaseModel

from reactune.cascade.bill import Request, charges_left, cost_of, currency_of, how_priced, requests_of, shares_by_route
from reactune.cascade.gates import WRITE_SHARE_OF_THE_MARGIN
from reactune.cascade.routes import kind_of, route_of
from reactune.core.errors import InputError
from reactune.core.files import read_records
from reactune.core.records import FINISH, Episode, Step, turns
from reactune.core.text import counted, leaves
from reactune.evaluation.report import Route, Saved
from reactune.evaluation.statistics import tasks_needed
from reactune.logs.logged import Unread
from reactune.rollout.context import RunContext
from reactune.scoring.seen import Seen
from reactune.student.proposal import Proposal

_FEW_EXAMPLES, _MOST_LISTED = 30, 5
# No log shows that a call changed nothing. So the name proposes it, and the user has the last word.
_READING = frozenset(
    {"get", "list", "search", "find", "look", "lookup", "read", "fetch", "retrieve", "view", "show", "describe"}
    | {"check", "track", "count", "calculate", "calculator"}
)
_WRITING = frozenset({"and", "or", "in", "out", "set", "add", "create", "update", "delete", "remove", "send", "mark"})
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

Chat = Sequence[tuple[Request, bool]]
"""The teacher's requests, each with whether the arguments that it wrote were all copied."""


class RouteBill(Route):
    turns: int
    bill_share: float
    copied: float | None
    """The share of its turns in which every argument stands earlier in the conversation. None for the reply."""


class Assessment(BaseModel):
    conversations: int
    requests: int
    bill: float | None
    """Of those conversations, where the prices are known."""
    currency: str
    priced: str
    routes: list[RouteBill]
    read_only: list[str]
    is_proposed: bool
    """Whether that list is a guess from the tools' names, and not the run's setting."""
    most: Saved
    """Were the student to take every turn of each route that this log could open."""
    closed: list[str]
    """The writes that it could not."""
    most_by_reads: Saved
    by_copied_reads: Saved
    missing: list[str]
    training_minutes: float | None = None
    proposed_student: Proposal | None = None


def looks_like_a_read(tool: str) -> bool:
    words = [word.lower() for word in _WORD.findall(re.split(r"\.|__", tool)[-1])]
    return bool(words) and (words[0] in _READING or words[-1] == "count") and _WRITING.isdisjoint(words)


def assess(log: Sequence[Episode], run: RunContext) -> Assessment:
    is_set = bool(getattr(run.config.env, "read_only", True))
    guessed = [tool.name for tool in run.env.tools if not tool.has_effects and looks_like_a_read(tool.name)]
    reads = run.env.reads | frozenset(() if is_set else guessed)
    chats = [list(_with_whether_copied(one, run)) for one in log]
    if not (requests := [request for chat in chats for request, _ in chat]):
        raise InputError("The log holds no turn that a teacher took, so there is no bill to assess.")
    copied: defaultdict[str, list[bool]] = defaultdict(list)
    for request, is_copied in (pair for chat in chats for pair in chat):
        copied[route_of(request.steps, reads)].append(is_copied)
    routes = [
        RouteBill(
            route=route,
            kind=kind_of(route, reads),
            turns=len(copied[route]),
            bill_share=share,
            copied=None if route == FINISH else sum(copied[route]) / len(copied[route]),
        )
        for route, share in shares_by_route(requests, reads).items()
        if route != str(None)
    ]
    sound = [one for one in log if one.success is not False or not run.config.filter.success]
    closed = _writes_that_cannot_open(sound, routes, run)
    return Assessment(
        conversations=len(log),
        requests=len(requests),
        bill=sum(one.cost for one in requests) if all(one.prices.is_money for one in requests) else None,
        currency=currency_of(requests),
        priced=how_priced(requests),
        routes=routes,
        read_only=sorted(reads),
        is_proposed=not is_set and reads != run.env.reads,
        most=_saved(chats, lambda one, _: route_of(one.steps, reads) not in closed, run),
        closed=closed,
        most_by_reads=_saved(chats, lambda one, _: route_of(one.steps, reads) in reads, run),
        by_copied_reads=_saved(chats, lambda one, is_copied: is_copied and route_of(one.steps, reads) in reads, run),
        missing=list(_missing(log, sound, routes, closed, run)),
    )


def _with_whether_copied(episode: Episode, run: RunContext) -> Iterator[tuple[Request, bool]]:
    """The requests that the teacher answered."""
    seen, shown = Seen(episode, run.env.instructions), 0
    for request in requests_of(episode, run):
        seen.add_results(episode.steps[shown : request.place])
        shown = request.place
        if request.steps[0].author != "student":
            yield request, all(_is_copied(step, seen) for step in request.steps if step.is_call)


def _is_copied(step: Step, seen: Seen) -> bool:
    values = (value for _, value in leaves(step.input) if not isinstance(value, bool | None))
    return all(seen.has(str(value)) for value in values)


def _saved(chats: Sequence[Chat], is_taken: Callable[[Request, bool], bool], run: RunContext) -> Saved:
    calls, left, whole = 0, 0.0, 0.0
    for chat in chats:
        saved = {request.place for request, is_copied in chat if is_taken(request, is_copied)}
        calls += len(saved)
        left += cost_of(charges_left([one for one, _ in chat], saved, {}))
        whole += sum(one.cost for one, _ in chat)
    served = 1 - run.config.cascade.control_share
    return Saved(calls=served * calls / sum(map(len, chats)), bill=served * (1 - left / whole) if whole else 0)


def _writes_that_cannot_open(sound: Sequence[Episode], routes: Sequence[RouteBill], run: RunContext) -> list[str]:
    writes = [one.route for one in routes if one.kind == "write"]
    if run.config.teacher.model and run.scorable(run.env.tasks.held_out):  # the scorer then judges whole tasks
        return []
    used, apart = _conversations_by_tool(sound), _calibrated_on(sound, run)
    return [name for name in writes if used[name] * apart < _needed_for_a_write(run) * max(1, len(sound))]


def _conversations_by_tool(log: Sequence[Episode]) -> Counter[str | None]:
    return Counter(tool for one in log for tool in {step.tool for step in one.calls})


def _needed_for_a_write(run: RunContext) -> float:
    margin = run.config.compare.margin
    return tasks_needed(WRITE_SHARE_OF_THE_MARGIN * margin) if margin else math.inf


def _calibrated_on(sound: Sequence[Episode], run: RunContext) -> int:
    """About how many independent conversations the gates will be chosen on."""
    tasks, logged = run.env.tasks, {one.task_id for one in sound}
    families = {tasks.family(task) for task in tasks.held_out if task.id in logged or not tasks.imported}
    return math.floor(len(families) * run.config.cascade.calibration_share)


def _missing(
    log: Sequence[Episode], sound: Sequence[Episode], routes: Sequence[RouteBill], closed: list[str], run: RunContext
) -> Iterator[str]:
    if unread := sum(1 for _ in read_records(run.folder.unread, Unread, appended=True)):
        yield f"Records. {unread:,} could not be read whole. `reactune import` says why."
    if unscored := sum(one.success is None for one in log):
        yield (
            f"Outcomes, for {unscored:,} of {counted(len(log), 'conversation')}, which will not be learnt. "
            "Post or join them, set a judge, or set filter.success=false. No reply is proven live without them."
        )
    learnt = (one for one in sound if not run.env.tasks.holds_out(one))
    examples = Counter(one.steps[turn.start].tool for one in learnt for turn in turns(one.steps))
    if few := [f"{one.name} ({examples[one.route]})" for one in routes if examples[one.route] < _FEW_EXAMPLES]:
        yield f"Examples. The conversations to learn from have under {_FEW_EXAMPLES} of {_listed(few)}."
    if not (apart := _calibrated_on(sound, run)):
        yield "Held-out conversations. There are too few to choose a gate on. Add logs, or raise env.eval_share."
    elif closed:
        used, needed = _conversations_by_tool(sound), _needed_for_a_write(run)
        short = [f"{name} ({used[name] * apart // len(sound)})" for name in closed]
        most = max(used[name] for name in closed) * apart / len(sound)
        enough = (
            f" The commonest would need a log {math.ceil(needed / most):,} times as large."
            if most and needed < math.inf
            else ""
        )
        yield (
            f"Held-out writes. A write opens once {needed:,} calibration conversations make it. "
            f"There will be fewer for {_listed(short)}, so the teacher keeps those.{enough}"
        )


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
