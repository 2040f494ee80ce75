"""The audit as one self-contained page."""

import base64
import datetime
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import jinja2
from markupsafe import Markup

from lambdag import __version__
from lambdag.cli.audit_page import charts, moves
from lambdag.cli.reports import audit_wording, skipped_report
from lambdag.cli.reports.audit_comparison import ComparisonWording
from lambdag.cli.reports.audit_steps import Step
from lambdag.model.values import quantity, units
from lambdag.model.values.text import printable
from lambdag.offline.audit import report

# A browser lays out this many rows quickly, and a printout stays short. The others are hidden.
ROWS_SHOWN = 50
_MOST_METERS = 4  # More columns of them would not fit on paper.
_BASIC = (quantity.CPU, quantity.MEMORY)


def render(
    audit: report.Audit,
    requests: Mapping[str, report.Amounts],
    steps: Sequence[Step],
    *,
    is_final: bool,
) -> Iterator[str]:
    """`requests` has those of the pods that move or start. Until it `is_final`, it says so."""
    words, plan = audit_wording.Wording(audit), audit.advice.first
    ranked = sorted(
        audit.resources, key=lambda name: (name not in _BASIC, name not in audit.accelerators)
    )
    script, style = _own_file("page.js"), _own_file("page.css")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": audit_wording.figure,
        "percent": "{:.0%}".format,
        "unit_title": units.title,
    }
    return environment.from_string(_own_file("page.html")).generate(
        audit=audit,
        words=words,
        plan=plan,
        picture=plan and moves.picture(plan, requests, audit.accelerators),
        moves=moves,
        steps=steps,
        compared=audit.comparison and ComparisonWording(audit.comparison, words),
        is_final=is_final,
        metered=ranked[:_MOST_METERS],
        unmetered=ranked[_MOST_METERS:],
        wording=audit_wording,
        skipped=skipped_report.lines(audit.skipped),
        charts=charts,
        rows_shown=ROWS_SHOWN,
        made=f"{datetime.date.today():%-d %B %Y}",
        version=__version__,
        style=Markup(style),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _as_text(value: object) -> object:
    """Escaping leaves in the characters that turn text around or hide it."""
    return printable(value) if type(value) is str else value


def _own_file(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
