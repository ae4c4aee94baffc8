"""The elements and colours of which every chart is made."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import starmap

from markupsafe import Markup, escape

# Okabe and Ito's, which colour-blind readers tell apart. Red is kept for limits.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7a4fb0", "#8c6d31", "#3b4450")
RED, INK, SOFT, GRID, PALE, WASH = "#b3261e", "#1c2430", "#5b6675", "#d9dee5", "#b9c1cc", "#eef1f5"


@lru_cache(maxsize=512, typed=True)  # Most of them come again and again.
def _attribute(key: str, value: object) -> str:
    shown = f"{value:.1f}".removesuffix(".0") if isinstance(value, float) else escape(value)
    return f' {key.replace("_", "-").rstrip("-")}="{shown}"'


def tag(name: str, content: str = "", /, **attributes: object) -> Markup:
    """Content and values are escaped, unless they are Markup."""
    spelled = "".join(starmap(_attribute, attributes.items()))
    return Markup(f"<{name}{spelled}>{escape(content)}</{name}>" if content else f"<{name}{spelled}/>")


def text(words: str, x: float, y: float, anchor: str = "start", colour: str = SOFT, **more: object) -> Markup:
    return tag("text", words, x=x, y=y, text_anchor=anchor, style=f"fill:{colour}", **more)


def svg(label: str, width: int, height: float, parts: Iterable[Markup], **more: object) -> Markup:
    return tag("svg", Markup("").join(parts), viewBox=f"0 0 {width} {height:g}", role="img", aria_label=label, **more)
