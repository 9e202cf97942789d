"""/decisions: search the store, see why one decision went as it did, and correct it."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Row, select
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Version
from deciderflow.feedback import decision_search as stored
from deciderflow.feedback.decision_search import Given, Search
from deciderflow.feedback.decisions import POOL_PREFIX, state_of
from deciderflow.feedback.tables import decisions
from deciderflow.models.answers import Answer
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.history import state_at
from deciderflow.serving.explanation import explain
from deciderflow.serving.model import Model
from deciderflow.serving.pages.site import Site, redirect
from deciderflow.serving.pages.trial import CLEARS, Verdict, reason, why
from deciderflow.serving.review import Reviewer

FROM_POOL = "It is from your unlabelled file, and was answered only so that people could label it."
THEN = {
    "uncertified": "This question had no certificate at the time.",
    "withdrawn": "This question's certificate was withdrawn at the time.",
    "paused": "The automation was paused at the time.",
}


def add_decisions(router: APIRouter, site: Site, reviewer: Reviewer) -> None:
    review = reviewer.review

    @lru_cache(1)
    def earlier(version: Version) -> Model:
        return Model(ModelFolder(version.folder(review.workspace)))

    def find(number: int) -> stored.Shown:
        with review.store.reading() as connection:
            found = connection.execute(
                select(decisions).where(decisions.c.number == min(max(number, 0), 2**62))
            ).first()
            if found is None:
                raise HTTPException(404, "That decision is not in the store. Unlabelled ones go after live.keep_days.")
            return stored.shown(found, stored.waiting_states(connection))

    def explained(request: Request, row: Row[Any], answers: Mapping[str, Given]) -> dict[str, Any]:
        model, roles = site.served.model, review.roles
        model = model if model.version == row.version else earlier(roles.index.require(row.version))
        state, questions = state_of(row), model.read_questions({})
        found, ids = explain(model, state, questions), model.trained_ids(questions)
        with review.store.reading() as connection:
            least = stored.least_cleared_around(connection, row)
            states = {name: state_at(connection, name, row.time) for name in answers}

        def verdict(name: str, given: Given, now: Answer) -> Verdict:
            cause = reason(now._replace(probability=given.probability), None, least.get(name), model.misfits(state))
            cause = FROM_POOL if row.id.startswith(POOL_PREFIX) else THEN.get(states[name], cause)
            return Verdict(roles.options.today(name, given.answer), *given[1:], CLEARS if given.clears else cause)

        verdicts = {name: verdict(own, answers[own], found[name].answer) for name, own in ids.items() if own in answers}
        return why(site, request, model, state, questions, found, verdicts)

    @router.get("/decisions")
    def listing(request: Request, search: Annotated[Search, Query()]) -> Response:
        roles = review.roles
        with review.store.reading() as connection:
            found, older = stored.search_decisions(connection, search, roles.options.today)
            labels = stored.labels_of(connection, [decision.row.number for decision in found])
        values: dict[str, Any] = {
            "search": search,
            "found": found,
            "labels": labels,
            "state_of": state_of,
            "options": roles.options,
        }
        offers = roles.options.offers.values()
        answers = {
            f"{own.id}: {name}": name for own in offers if own.type in ("choice", "score") for name in own.options
        }
        answers = {value: value if len(offers) > 1 else name for value, name in answers.items()}
        for name in (name for own in offers if own.type in ("noul", "multilabel") for name in own.questions):
            answers |= {f"{name}: true": f"{name}: yes", f"{name}: false": f"{name}: no"}
        more = older and f"?{request.url.include_query_params(before=older).query}"
        return site.page(request, "decisions", more=more, answers=answers, versions=roles.index.versions, **values)

    @router.get("/decisions/{number}")
    def one(request: Request, number: int, saved: bool = False) -> Response:
        (row, answers), found, problem = find(number), None, ""
        with review.store.reading() as connection:
            labels = stored.labels_of(connection, [number])[number]
        try:
            found = explained(request, row, answers) if answers else None
        except UserError as error:  # its version is away
            problem = f"{row.version} cannot be asked why. {error}"
        record = state_of(row) if answers is None else json.loads(row.record)  # old traffic may hold the answer
        values: dict[str, Any] = {"row": row, "record": record, "answers": answers, "labels": labels, "saved": saved}
        return site.page(request, "decision", why=found, problem=problem, options=review.roles.options, **values)

    def correct(request: Request, number: int, form: Mapping[str, str]) -> Response:
        answers: dict[str, Any] = {}
        for place, offer in enumerate(review.roles.options.offers.values()):
            if offer.type == "multilabel":
                ticked = [option for name, option in form.items() if name.startswith(f"answer{place}-")]
                answers |= {offer.id: ticked} if ticked or form.get(f"answer{place}") else {}
            elif form.get(f"answer{place}"):
                answers[offer.id] = form[f"answer{place}"]
        if not answers:
            raise UserError("No answer was chosen, so nothing was saved. Go back, and choose one.")
        label = {"id": find(number).row.id, "answers": answers, "author": request.state.visitor.name, "blind": False}
        for refusal in review.label([label]).errors:
            raise UserError(refusal.message)
        return redirect(f"/decisions/{number}?saved=1")

    @router.post("/decisions/{number}")
    async def submitted(request: Request, number: int) -> Response:
        return await run_in_threadpool(correct, request, number, await site.form(request))
