"""/review: the page, and the routes that its script calls. Nothing that they give depends on a model's answer."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Request, Response
from pydantic import Field, JsonValue, StringConstraints
from starlette.concurrency import run_in_threadpool

from deciderflow.core.text import as_text, normalise
from deciderflow.data.tables.table import is_empty, state_columns
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.decisions import state_of
from deciderflow.feedback.reviews import Offer
from deciderflow.monitoring.claims import CLAIM_SECONDS, Item, Seat
from deciderflow.monitoring.status import Status
from deciderflow.serving.lessons import Lessons
from deciderflow.serving.pages.controls import Controls
from deciderflow.serving.pages.site import HEADERS, Site
from deciderflow.serving.review import Reviewer
from deciderflow.serving.server.protocol import TextRequest, json_response, parse
from deciderflow.stats.betting import Account, cost_of_an_error

SeatName = Annotated[str, StringConstraints(pattern=r"^[0-9-]{1,40}$")]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
KEYS = "123456789abcdefghijklmopqrtvwxyz"  # n, s and u are taken; with more options, typing filters them
OWN_KEYS = ("state", "questions", "answers")  # the last is the server's log's
ANSWER_COLUMNS = ("answer", "probability", "probabilities", "clears", "unfamiliar")


class _Seated(TextRequest):
    seat: SeatName


class _Next(_Seated):
    previous: SeatName | None = None  # this tab's, before a reload
    progress: bool = True


class _Answer(_Seated):
    id: Words
    do: Literal["label", "skip", "undo"]
    is_check: bool = False
    answers: dict[str, str | list[str]] = Field({})
    proposals: dict[str, Words] = Field({})


class Form(NamedTuple):
    offer: Offer
    keys: list[str]  # one for each option, or for the first few that a filter leaves
    has_filter: bool


def add_labelling(router: APIRouter, site: Site, reviewer: Reviewer, controls: Controls) -> None:
    review, lessons = reviewer.review, Lessons(reviewer.review)

    def seat_of(request: Request, name: str) -> Seat:
        return Seat(review, name, request.state.visitor.name)

    def card(item: Item) -> dict[str, Any]:
        roles, row = review.roles, item.decision
        offers = [
            own for own in roles.options.offers.values() if not item.checks or set(own.questions) & set(item.checks)
        ]
        targets = [
            roles.target(model, name)[0] for model in roles.both for name in item.checks if name in model.questions
        ]
        cost = cost_of_an_error(min(targets), granted=False) if targets else 0
        state = state_of(row)
        values = {"state": state, "others": dict(_other_columns(reviewer, json.loads(row.record), state))}
        html = site.fragment("item", forms=list(map(_form, offers)), skip_cost=cost, **values)
        return {"id": row.id, "isCheck": bool(item.checks), "checks": item.checks, "html": html}

    def next_items(request: Request, given: _Next) -> Response:
        if given.previous:
            seat_of(request, given.previous).leave()
        items, progress = seat_of(request, given.seat).items(lessons.useful()), None
        with review.store.reading() as connection:
            counters = read_counters(connection)
        if given.progress:
            status = reviewer.status()
            progress = site.fragment("progress", status=status, goals=_goals(status), job=controls.job)
        empty = "" if items else site.fragment("nothing", is_busy=lessons.is_busy, has_decisions=counters.decisions)
        return json_response({"items": list(map(card, items)), "progress": progress, "empty": empty}, headers=HEADERS)

    def take_answer(request: Request, given: _Answer) -> Response:
        seat = seat_of(request, given.seat)
        if given.do == "label":
            answers: dict[str, JsonValue] = {
                name: [*own] if isinstance(own, list) else own for name, own in given.answers.items()
            }
            seat.label(given.id, answers, {name: own for name, own in given.proposals.items() if name in answers})
            if not given.is_check:  # a new version would cut short the checks that are leading to a grant
                controls.retrain_if_due()
        elif given.do == "skip":
            seat.skip(given.id, is_check=given.is_check)
        else:
            seat.undo(given.id)
        return json_response({})

    @router.get("/review")
    def page(request: Request) -> Response:
        return site.page(request, "review", claim_seconds=CLAIM_SECONDS)

    @router.post("/review/next")
    async def hand_out(request: Request) -> Response:
        return await run_in_threadpool(next_items, request, parse(await site.bodies.read(request), _Next))

    @router.post("/review/answer")
    async def answer(request: Request) -> Response:
        return await run_in_threadpool(take_answer, request, parse(await site.bodies.read(request), _Answer))

    @router.post("/review/leave")
    async def leave(request: Request) -> Response:
        await run_in_threadpool(seat_of(request, parse(await site.bodies.read(request), _Seated).seat).leave)
        return json_response({})


def _form(offer: Offer) -> Form:
    names = list(offer.options)
    if len(names) > len(KEYS):  # a digit must then be free to choose, and not be part of a name
        return Form(offer, [] if any(map(str.isdigit, "".join(names))) else list(KEYS[:9]), has_filter=True)
    is_scale = all(name in tuple("0123456789") for name in names)
    return Form(offer, names if is_scale else list(KEYS), has_filter=False)


def _other_columns(reviewer: Reviewer, record: JsonValue, state: JsonValue) -> Iterator[tuple[str, str]]:
    """Not the label columns, nor those that `predict` adds: old traffic may have the model's answer there."""
    roles = reviewer.review.roles
    questions = [*roles.options.questions, *roles.options.offers, *(own.name for own in roles.options.columns)]
    hidden = set(map(normalise, (*state_columns(roles.champion.manifest.state), *OWN_KEYS, *questions)))
    hidden |= {normalise(f"{name}_{field}") for name in questions for field in ANSWER_COLUMNS}
    if isinstance(record, dict) and record != state:
        cells = inner | record if isinstance(inner := record.get("state"), dict) else record
        for name, cell in cells.items():
            if normalise(name) not in hidden and not name.startswith("deciderflow_") and not is_empty(cell):
                yield name, as_text(cell)


def _goals(status: Status) -> list[tuple[str, str, int, int]]:
    """The nearest grants: the question, the challenger's name if it is that one's, the checks that it lacks,
    and those of a whole grant.
    """
    goals = [(name, "", own.labels_to_grant or 0) for name, own in status.questions.items()]
    goals += [(name, status.challenger or "", own.labels_to_grant) for name, own in status.progress.items()]
    nearest = sorted((goal for goal in goals if goal[2]), key=lambda goal: goal[2])[:3]
    targets = {name: own.target or 0.05 for name, own in status.questions.items()}
    return [(*goal, max(goal[2], Account(targets.get(goal[0], 0.05), 0.95).bets_to_grant)) for goal in nearest]
