"""From a template to a page: text is escaped, numbers are worded, and figures are embedded."""

import math
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import jinja2
from markupsafe import Markup

from rarecast import __version__, plots
from rarecast.inference.formats.atomic import replacing
from rarecast.models.caches import cache_folder
from rarecast.models.display import counted, figure, printable
from rarecast.reports.drawing import html
from rarecast.reports.verdict import Verdict

_LONGEST_TEXT = 600
_LIBRARIES = ("rarecast", "pymc", "arviz", "numpy")


def render(template: str, **context: object) -> str:
    """The page. It holds no time or random id, so the same results give the same bytes."""
    return _environment().get_template(template).render(context)


def write(path: Path, page: str) -> None:
    """Write a page, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_bytes(page.encode())


def number(value: float) -> str:
    """To three significant digits, or to the unit."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else f"{value}".replace("inf", "∞")
    return figure(value + 0) if abs(value) < 1e15 else f"{value:.3g}"


def share(value: float) -> str:
    """As a percentage, never rounded to none or to all."""
    if not math.isfinite(value):
        return "n/a"
    if 0 < value < 0.0001:
        return "<0.01%"
    if 0.999 < value < 1:
        return ">99.9%"
    return f"{value:,.{2 if 0 < value < 0.01 else 1}%}".replace(".0%", "%")


def chance(probability: float) -> str:
    """A model's probability, which is never certain however it rounds."""
    return share(min(max(probability, 1e-9), 1 - 1e-9))


@cache
def _environment() -> jinja2.Environment:
    # Compiling the templates takes longer than filling them.
    folder, names = cache_folder(), f"template-{__version__}-{jinja2.__version__}-%s"
    environment = jinja2.Environment(
        bytecode_cache=jinja2.FileSystemBytecodeCache(str(folder), names) if folder else None,
        loader=jinja2.PackageLoader("rarecast", "reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "share": share, "chance": chance, "counted": counted}
    environment.filters["whole"] = lambda text: Markup.escape(printable(text))
    environment.globals |= {"plots": plots, "drawn": _drawn, "versions": _versions()}
    environment.globals["judged"] = Verdict.of
    return environment


def _as_text(value: object) -> object:
    """Whatever is not our own markup has its control characters spelt out, and a bounded length."""
    if isinstance(value, Markup):
        return value
    text = str(value)
    return printable(text[:_LONGEST_TEXT]) + ("…" if len(text) > _LONGEST_TEXT else "")


def _drawn(plot: Callable[..., object], subject: object, description: str) -> Markup:
    """One of `rarecast.plots`, drawn from its chart and without Matplotlib."""
    return html(plot.__wrapped__(subject), description)  # type: ignore[attr-defined]


def _versions() -> str:
    return ", ".join(
        [*(f"{name} {version(name)}" for name in _LIBRARIES), f"Python {python_version()}"]
    )
