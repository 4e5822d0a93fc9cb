"""The page's routes for the recorded conversations, which a person reads and judges."""

import time
from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter
from fastapi import Query as InQuery
from pydantic import BaseModel

from reactune.cascade.experiment import Standing
from reactune.core.records import Step
from reactune.logs.recorded import Proposal
from reactune.providers.openai_chat import Body
from reactune.server.guard import Refusal
from reactune.server.recorder import Recorder
from reactune.server.students import Students
from reactune.store.folder import RunFolder
from reactune.traffic import listing
from reactune.traffic.agents import read_agents
from reactune.traffic.database import Database
from reactune.traffic.listing import Number, Query
from reactune.traffic.moving import move_in
from reactune.traffic.reading import Stored, read_conversations
from reactune.traffic.verdicts import mark

PAGE_SIZE = 50


class Mark(Body):
    number: Number
    is_right: bool | None
    """None clears it."""


class Piece(BaseModel):
    question: str | None
    """None where it goes on from the piece before it."""
    steps: list[tuple[Step, Proposal | None]]


class PageTraffic:
    """A student that is served alone records nothing, and its page still shows what was recorded."""

    def __init__(self, folder: RunFolder, recorder: Recorder | None) -> None:
        self._folder, self._recorder = folder, recorder
        self._own: Database | None = None

    @property
    def database(self) -> Database | None:
        if self._recorder:
            return self._recorder.store.database
        if not self._own and self._folder.has_traffic():
            self._own = Database.of(self._folder)
            move_in(self._folder.home, self._own, lambda _: None)
        return self._own

    def close(self) -> None:
        if self._own:
            self._own.close()


def conversation_routes(traffic: PageTraffic, students: Students) -> APIRouter:
    router = APIRouter(prefix="/api", include_in_schema=False)

    @router.get("/conversations")
    def conversations(query: Annotated[Query, InQuery()]) -> dict[str, Any]:
        if not (database := traffic.database):
            return {"entries": [], "has_more": False}
        with database.reading() as connection:
            found = listing.summaries(connection, query, PAGE_SIZE + 1)
        nearest = found[:PAGE_SIZE] if query.after is None else found[-PAGE_SIZE:]
        return {"entries": nearest, "has_more": len(found) > PAGE_SIZE}

    @router.get("/conversations/counts")
    def counts() -> dict[str, Any]:
        if not (database := traffic.database):
            return {"tools": [], "agents": []}
        with database.reading() as connection:
            return {"tools": listing.tool_tallies(connection), "agents": list(read_agents(connection))}

    @router.get("/conversation")
    def conversation(number: Number) -> dict[str, Any]:
        if not ((database := traffic.database) and (stored := next(read_conversations(database, [number]), None))):
            raise _gone()
        with database.reading() as connection:
            proposals = listing.proposals_of(connection, number)
        if unfit := stored.why_unfit():
            return {"pieces": [], "problems": [f"It is set aside, as {unfit}."]}
        problems = [f"A request cannot be read: {cause}." for cause in dict.fromkeys(stored.problems)]
        return {"pieces": _pieces(stored, proposals), "problems": problems}

    @router.post("/conversations/verdict")
    def judge(given: Mark) -> listing.Summary:
        if database := traffic.database:
            with database.writing() as connection:
                mark(connection, given.number, given.is_right, time.time())
                for summary in listing.summaries(connection, Query(after=given.number - 1, before=given.number + 1), 1):
                    return summary
        raise _gone()

    @router.get("/cascade")
    async def cascade() -> dict[str, Standing]:
        return await students.standings()

    return router


def _gone() -> Refusal:
    return Refusal(404, "unknown_id", "That conversation has been forgotten, or has gone on under another id.")


def _pieces(stored: Stored, proposals: list[Proposal]) -> list[Piece]:
    by_request: defaultdict[str, dict[int | None, Proposal]] = defaultdict(dict)
    for one in proposals:
        by_request[one.request][stored.last_turns.get(one.request) if one.place is None else one.place] = one
    pieces: list[Piece] = []
    for piece in stored.pieces.values():
        by_place = {place: one for name in piece.requests for place, one in by_request[name].items()}
        steps = [(step, by_place.get(place)) for place, step in enumerate(piece.steps)]
        question: str | None = piece.question
        if piece.inherited and pieces:
            # What answered the last step of the piece before is known only to this one.
            before, last = pieces[-1].steps[-1][0], piece.steps[piece.inherited - 1]
            before.observation, question = before.observation or last.observation, None
        pieces.append(Piece(question=question, steps=steps[piece.inherited :]))
    return pieces
