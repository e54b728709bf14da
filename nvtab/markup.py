"""HTML for notebooks. All text is escaped here, and colours follow the page's."""

from collections.abc import Iterable, Sequence
from html import escape

ACCENT = "#3987e5"
_MOST_ROWS = 200
_NUMBER = "text-align:right;white-space:nowrap"


class Html(str):
    """Text that is markup already."""


def text(value: object) -> str:
    # Jupyter would take a pair of dollar signs for mathematics, unless they lie in their own tags.
    return value if isinstance(value, Html) else escape(str(value)).replace("$", "<span>$</span>")


def heading(caption: str) -> str:
    return f'<div style="margin:4px 0"><b>{text(caption)}</b></div>'


def table(
    caption: str,
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    numeric: Iterable[str] = (),
) -> str:
    looks = [_NUMBER if each in set(numeric) else "text-align:left" for each in headings]
    looks[0] += ";overflow-wrap:anywhere;min-width:8em"  # long names yield to the other columns

    def line(tag: str, cells: Sequence[object]) -> str:
        styles = (f"{look};padding:2px 10px" for look in looks)
        pairs = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} style="{s}">{text(c)}</{tag}>' for s, c in pairs) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_MOST_ROWS])
    rest = f"<div>and {len(rows) - _MOST_ROWS:,} more</div>" if len(rows) > _MOST_ROWS else ""
    return (
        f'{heading(caption)}<div style="overflow-x:auto"><table style="border-collapse:collapse">'
        f"<thead>{line('th', headings)}</thead><tbody>{body}</tbody></table></div>{rest}"
    )


def bars(heights: Sequence[tuple[str, float]]) -> Html:
    """A small chart of labelled shares. Each label shows under the pointer."""
    top, drawn = max((share for _, share in heights), default=0) or 1, ""
    for index, (label, share) in enumerate(heights):
        height = max(20 * share / top, 1 if share else 0)
        drawn += (
            f'<rect x="{index * 7}" y="{20 - height:.1f}" width="6" height="{height:.1f}" '
            f'fill="{ACCENT}"><title>{escape(label)}: {share:.1%}</title></rect>'
        )
    return Html(f'<svg width="112" height="20" style="display:block">{drawn}</svg>')
