"""/: what holds now, the one thing to do next, and the owner's forms."""

from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from deciderflow.core.formats.versions import Index
from deciderflow.monitoring.pause import set_paused
from deciderflow.monitoring.status import TO_TIGHTEN
from deciderflow.serving.pages.controls import Controls
from deciderflow.serving.pages.site import Site, redirect

MOST_CARDS = 4  # more questions go into a table
URGENCY = ("withdrawn", "paused", "certified", "uncertified")


def add_overview(router: APIRouter, site: Site, controls: Controls, answered: Callable[[bool], int]) -> None:
    """`answered` counts this server's answers that have cleared, or that have not."""
    workspace, reviewer = controls.workspace, site.reviewer

    @router.get("/")
    def overview(request: Request, question: str = "") -> Response:
        assert site.served.status
        status, model = site.served.status(), site.served.model
        names = sorted(status.questions, key=lambda name: URGENCY.index(status.questions[name].state))
        chosen = question if question in names else next(iter(names), None)
        values: dict[str, Any] = {"live": None, "saved": answered(True)}
        rows = (answered(True) + answered(False)) // max(1, len(names))
        if reviewer:
            from deciderflow.serving.pages.review_figures import review_figures

            live = values["live"] = review_figures(reviewer.review, status, chosen)
            rows, values["saved"] = live.decisions, live.saved
        tested = thresholds.questions.values() if (thresholds := model.folder.thresholds) else ()
        values["learnt"] = max((own.labelled_rows for own in tested), default=0)
        values["drift_job"], values["drift"] = controls.drift(rows, is_cheap=not model.folder.is_decoder)
        values |= {"names": names, "chosen": chosen, "most_cards": MOST_CARDS}
        versions = [version.name for version in reversed(Index.of(workspace).versions)]
        values |= {"status": status, "controls": controls, "versions": versions, "needs_run": status.next == TO_TIGHTEN}
        return site.page(request, "overview", **values)

    def act(request: Request, action: str, form: Mapping[str, str]) -> Response:
        if action == "retrain":
            controls.retrain()
        elif action == "promote":
            controls.promote(form.get("version", ""))
        elif action in ("pause", "resume"):
            set_paused(workspace, action == "pause")
        elif action == "drift":
            controls.look_for_drift()
        elif reviewer and action in ("invite", "revoke"):
            from deciderflow.feedback.invites import invite, revoke

            if action == "invite":
                link = request.headers.get("origin", str(request.base_url).rstrip("/"))
                link += invite(reviewer.review.store, name := form.get("name", ""))
                return site.page(request, "invited", person=name, link=link, has_key=bool(site.access.key))
            revoke(reviewer.review.store, form.get("name", ""))
        elif reviewer and action in ("accept", "decline"):
            from deciderflow.monitoring.proposals import settle_proposal

            settle_proposal(
                reviewer.review, form.get("question", ""), form.get("option", ""), accept=action == "accept"
            )
        else:
            raise HTTPException(404)
        return redirect("/")

    @router.post("/actions/{action}")
    async def submitted(request: Request, action: str) -> Response:
        return await run_in_threadpool(act, request, action, await site.form(request))
