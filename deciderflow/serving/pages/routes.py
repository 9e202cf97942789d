"""Which pages a server has. Those of a workspace import what an export does not carry."""

from collections.abc import Callable
from pathlib import Path

from fastapi import APIRouter, Response

from deciderflow.serving.pages.site import Site, add_shared_routes, redirect
from deciderflow.serving.pages.trial import add_trial


def page_routes(site: Site, answered: Callable[[bool], int], log_file: Path | None) -> APIRouter:
    router, served, reviewer = APIRouter(include_in_schema=False), site.served, site.reviewer
    add_shared_routes(router, site)
    add_trial(router, site)
    if served.workspace is None or served.status is None:

        @router.get("/")
        def home() -> Response:
            return redirect("/try")

        return router
    from deciderflow.serving.examples import Examples
    from deciderflow.serving.pages.controls import Controls
    from deciderflow.serving.pages.overview import add_overview

    site.examples = Examples(served.workspace, reviewer.review if reviewer else None)
    controls = Controls(served.workspace, reviewer.review if reviewer else None, log_file)
    add_overview(router, site, controls, answered)
    if reviewer:
        from deciderflow.serving.pages.decisions import add_decisions
        from deciderflow.serving.pages.labelling import add_labelling

        add_labelling(router, site, reviewer, controls)
        add_decisions(router, site, reviewer)
    return router
