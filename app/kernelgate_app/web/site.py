"""Mounting the pages on the application."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from kernelgate_app.api import refusals
from kernelgate_app.web import rendering, responses
from kernelgate_app.web.pages import accounts, api_docs, comparison, overview, references, submissions, suites, uploads

PAGES = (overview, references, suites, submissions, comparison, uploads, accounts, api_docs)


def install(app: FastAPI) -> None:
    refusals.install(app, responses.refusal_page)
    for pages in PAGES:
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=rendering.STATIC))
