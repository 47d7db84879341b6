"""The pages in their order, and links between them."""

from typing import Literal, NoReturn

import streamlit as st

from pages.components.connection import get_workspace
from pages.components.streamlit_internals import Page

PageName = Literal[
    "data", "states", "ranking", "risk", "pathways", "robustness", "report", "simulation"
]

_STEPS: tuple[PageName, ...] = (
    "data",
    "states",
    "ranking",
    "risk",
    "pathways",
    "robustness",
    "report",
)


def list_pages() -> list[Page]:
    """Return the numbered steps, followed by the Simulation page."""
    titles = {name: f"{number} · {name.title()}" for number, name in enumerate(_STEPS, 1)}
    return [
        st.Page(_get_path(name), title=title, default=name == "data")
        for name, title in (titles | {"simulation": "Simulation"}).items()
    ]


def open_page(name: PageName) -> NoReturn:
    """Switch to the page called `name`."""
    st.switch_page(_get_path(name))


def render_link(name: PageName, label: str | None = None) -> None:
    """Render a link to a page; the default label is such as 'Go to step 1: Data'."""
    label = label or f"Go to step {_STEPS.index(name) + 1}: {name.title()}"
    st.page_link(_get_path(name), label=label, icon=":material/arrow_forward:")


def stop_with_link(name: PageName) -> NoReturn:
    """End the page with a link to the step that it waits for, unless a job is doing that step."""
    if not get_workspace().jobs.is_busy:
        render_link(name)
    st.stop()


def _get_path(name: str) -> str:
    return f"pages/{name}.py"
