"""Pieces of an HTML page that needs no other file. All text is escaped here."""

import base64
import html
from collections.abc import Iterable, Sequence

from ..._support.nested import printable
from .table import ResultsTable, table_rows

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2.5rem 0 .5rem; font-size: 1.25rem }
p { max-width: 48rem }
img { display: block; max-width: 100%; height: auto }
pre { background: #f4f4f4; padding: .6rem .8rem; white-space: pre-wrap; font-size: .85rem }
ul { background: #fff6e0; border-left: 4px solid #e69f00; padding: .6rem 1rem .6rem 2rem }
div { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
th { border-bottom-color: #333 }
.numbers td + td, .numbers th + th { text-align: right; white-space: nowrap }
.text td:first-child { white-space: nowrap }
small { color: #555 }
</style>
"""


def _escape(text: str) -> str:
    return html.escape(printable(text))


def element(tag: str, text: str) -> str:
    return f"<{tag}>{_escape(text)}</{tag}>"


def page(title: str, parts: Iterable[str]) -> str:
    return _HEAD + "\n".join([element("title", title), element("h1", title), *parts, "</html>\n"])


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(element('li', item) for item in items)}</ul>"


def image(png: bytes, description: str, width: int) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{_escape(description)}" width="{width}" src="{source}">'


def text_table(rows: Sequence[Sequence[str]], numbers: bool = False) -> str:
    """The first row is the header. With `numbers`, all columns but the first are set right."""
    return _table([[_escape(cell) for cell in row] for row in rows], numbers)


def results_table(results: ResultsTable) -> str:
    def write(center: str, interval: str, best: bool) -> str:
        return f"{element('b' if best else 'span', center)} {element('small', interval)}"

    return _table(table_rows(results, _escape, write), numbers=True)


def _table(rows: list[list[str]], numbers: bool) -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in row) + "</tr>\n"
        for tag, row in zip(["th", *["td"] * len(rows)], rows)
    ]
    return (
        f'<div><table class="{"numbers" if numbers else "text"}">\n{"".join(lines)}</table></div>'
    )
