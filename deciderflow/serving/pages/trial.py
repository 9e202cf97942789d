"""/try: type a message, and see the answer and why. Nothing of it is kept."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from pydantic import JsonValue
from starlette.concurrency import run_in_threadpool

from deciderflow.core.errors import UserError
from deciderflow.core.questions import Question
from deciderflow.data.tables.table import state_columns
from deciderflow.models.answers import Answer
from deciderflow.serving.explanation import Explanation, explain, marked
from deciderflow.serving.model import Model
from deciderflow.serving.pages.site import Site

MAX_CHARACTERS = 50_000
OWN_QUESTION = "question"  # for a model that has none
CLEARS = "The model is sure enough of it, and the message is like those that it learnt from."
UNFAMILIAR = "The message is unlike those that the model learnt from, so its confidence does not count."
BY_STATE = {
    "uncertified": "This question has no certificate, so none of its answers clear.",
    "withdrawn": "This question's certificate is withdrawn, so none of its answers clear.",
    "paused": "The automation is paused, so no answer clears.",
}


class Verdict(NamedTuple):
    answer: str
    probability: float
    clears: bool
    reason: str


def add_trial(router: APIRouter, site: Site) -> None:
    def page(request: Request, typed: Mapping[str, str], code: int = 200, **values: Any) -> Response:
        model = site.served.model
        values = {"problem": "", "why": None, "is_withheld": False, "most": MAX_CHARACTERS} | values
        return site.page(request, "try", code, model=model, columns=_columns(model), typed=typed, **values)

    def answered(request: Request, typed: Mapping[str, str]) -> Response:
        model = site.served.model
        cells = {name: typed.get(f"cell{place}", "") for place, name in enumerate(_columns(model))}
        if sum(map(len, typed.values())) > MAX_CHARACTERS:
            return page(request, {}, 413, problem=f"That is over the limit of {MAX_CHARACTERS:,} characters.")
        if not any(cell.strip() for cell in cells.values()):
            return page(request, typed, 422, problem="Type a message first.")
        own = {} if model.questions else {OWN_QUESTION: {"type": "noul", "instructions": typed.get(OWN_QUESTION, "")}}
        try:
            given = cells if isinstance(model.state_columns, list) else next(iter(cells.values()))
            state, questions = model.read_record({"state": given, "questions": own})
        except ValueError as error:
            return page(request, typed, 422, problem=f"The model cannot read that: {error}")
        if site.reviewer and site.reviewer.withholds(state):
            return page(request, typed, is_withheld=True)
        explained = explain(model, state, questions)
        verdicts = _verdicts(site, model, state, {name: found.answer for name, found in explained.items()})
        return page(request, typed, why=why(site, request, model, state, questions, explained, verdicts))

    @router.get("/try")
    def blank(request: Request) -> Response:
        return page(request, {})

    @router.post("/try")
    async def submitted(request: Request) -> Response:
        return await run_in_threadpool(answered, request, await site.form(request))


def why(
    site: Site,
    request: Request,
    model: Model,
    state: JsonValue,
    questions: Mapping[str, Question],
    explained: Mapping[str, Explanation],
    verdicts: Mapping[str, Verdict],
) -> dict[str, Any]:
    """For why.html.jinja. Only the owner sees other people's messages."""
    examples: list[Any] = []
    absent = "Only a server in the model's workspace has the labelled examples, and shows them to its owner."
    if site.examples and request.state.visitor.role == "owner":
        try:
            examples, absent = site.examples.nearest(model, state), "There are no labelled examples like it yet."
        except UserError as error:
            absent = str(error)
    # A yes comes before the many noes of a multilabel.
    names = sorted(verdicts, key=lambda name: "/" in name and verdicts[name].answer == "false")
    shared = {"state": state, "questions": questions, "explained": explained, "marked": marked}
    return shared | {"verdicts": {name: verdicts[name] for name in names}, "examples": examples, "no_examples": absent}


def reason(answer: Answer, state: str | None, least: float | None, misfits: Sequence[str]) -> str:
    """Why it does not clear. `least` is the least probability that does."""
    if state in BY_STATE:
        return BY_STATE[state] + f" {UNFAMILIAR}" * answer.unfamiliar
    if answer.unfamiliar:
        return f"A cell is unlike those that the model learnt from: {misfits[0]}." if misfits else UNFAMILIAR
    if least is None:
        return "The model is not sure enough of it."
    if answer.probability < least:
        digits = next(
            (count for count in range(1, 5) if round(answer.probability, count + 2) < round(least, count + 2)), 4
        )
        return f"The model is {answer.probability:.{digits}%} sure, and it takes {least:.{digits}%} to clear."
    return "The model is sure of it, but a stricter rule for a single option holds it back."


def _verdicts(site: Site, model: Model, asked: JsonValue, answers: dict[str, Answer]) -> dict[str, Verdict]:
    model.follow_withdrawals()
    clears = {name: answer.clears for name, answer in model.unless_paused(answers).items()}
    ids = model.trained_ids(model.read_questions({})) if model.questions else {}
    if site.reviewer and model.released:
        learnt = {own: model.renamed.as_learnt(own, answers[name]) for name, own in ids.items()}
        live = site.reviewer.review.preview(model.released, learnt)
        clears = {name: live[own] for name, own in ids.items()}
    standing = site.served.status().questions if site.served.status else {}
    held, misfits = thresholds.questions if (thresholds := model.folder.thresholds) else {}, model.misfits(asked)

    def verdict(name: str, answer: Answer) -> Verdict:
        own, fixed = standing.get(ids.get(name, name)), held.get(ids.get(name, name))
        least = own.least_probability if own else fixed.least_probability if fixed else None
        state = own.state if own else "uncertified" if least is None else "certified"
        return Verdict(
            answer.answer,
            answer.probability,
            clears[name],
            CLEARS if clears[name] else reason(answer, state, least, misfits),
        )

    return {name: verdict(name, answer) for name, answer in answers.items()}


def _columns(model: Model) -> list[str]:
    return state_columns(model.state_columns)
