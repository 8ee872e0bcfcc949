"""Mounting the pages on the application."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from kernelgate_app.api import problems
from kernelgate_app.web import pages


def install(app: FastAPI) -> None:
    problems.install(app, pages.problem_page)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
