"""Rendering of a document as one HTML file that opens offline and can make no request."""

import base64
import hashlib
import json
from functools import cache
from typing import Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from msvi_core.output import charts
from msvi_core.output.document import model
from msvi_core.output.formatting import replace_control_characters

_DRAW_SCRIPT = """
for (const chart of document.querySelectorAll(".chart")) {
  Plotly.newPlot(chart, JSON.parse(chart.nextElementSibling.textContent));
}
"""


def render_html(document: model.Document) -> bytes:
    """Return `document` as UTF-8 HTML, with Plotly and every chart embedded."""
    scripts = [get_plotlyjs(), _DRAW_SCRIPT, charts.read_download_script()]
    page = _load_template().render(
        document=document,
        scripts=[Markup(script) for script in scripts],
        script_hashes=" ".join(map(_hash_script, scripts)),
    )
    return page.encode()


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: (
            value if isinstance(value, Markup) else replace_control_characters(value)
        ),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["instance"] = isinstance
    environment.filters["plotly_spec"] = _serialize_figure
    template_globals = {"model": model, "plot_flow_chart": charts.plot_strobe_chart}
    return environment.get_template("report.html.jinja", globals=template_globals)


def _serialize_figure(figure: go.Figure) -> dict[str, Any]:
    """Return the argument of `Plotly.newPlot` for `figure`."""
    return {**json.loads(figure.to_json()), "config": charts.CONFIG}


def _hash_script(script: str) -> str:
    """Return the Content-Security-Policy source that allows exactly `script`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
