"""How two runs differ: in config, code and packages, and in what came of them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from .._support.messages import plural
from .._support.nested import as_text, flatten
from ..analysis._metric_names import by_interest
from ._show_screen import Part, Screen, aligned, plain
from ._show_story import Info, code_version, headline

_ABSENT = "-"
_DIFF_STYLES = {"+": "green", "-": "red"}


def difference(a: Info, b: Info, screen: Screen) -> list[Part]:
    if a["name"] == b["name"]:
        a, b = {**a, "name": a["path"]}, {**b, "name": b["path"]}
    return [
        Part([_headline("A", a, screen), _headline("B", b, screen)], wraps=True),
        _table("Config", "key", flatten(a["hparams"]), flatten(b["hparams"]), screen),
        Part(_code(a, b), "Code", weight=3),
        _packages(a, b, screen),
        _metrics(a, b, screen),
    ]


def _headline(letter: str, info: Info, screen: Screen) -> Text:
    return Text.assemble(f"{letter}: ", headline(info, screen.width and screen.width - 3))


def _table(
    title: str, noun: str, a: Mapping[str, Any], b: Mapping[str, Any], screen: Screen
) -> Part:
    keys = list({**a, **b})
    rows = [[key, *cells] for key in keys if (cells := _differing(key, a, b))]
    if not rows:
        return Part([plain(f"the same, in {plural(len(keys), noun)}" if keys else "none")], title)
    header, *lines = aligned([["", "A", "B"], *rows], screen.width)
    header.stylize("dim")
    return Part(lines, f"{title}: {len(rows):,} of {len(keys):,} differ", header=header, weight=3)


def _differing(key: str, a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    """The two values as text, unless they are the same."""
    cells = [as_text(side[key]) if key in side else _ABSENT for side in (a, b)]
    if key not in a or key not in b:
        return cells
    if isinstance(a[key], str) != isinstance(b[key], str):  # The text "1" is not the number.
        return [repr(a[key]), repr(b[key])] if cells[0] == cells[1] else cells
    return [] if cells[0] == cells[1] or a[key] == b[key] else cells


def _code(a: Info, b: Info) -> list[Text]:
    commits = a["git_commit"], b["git_commit"]
    lines = [plain(f"A: {code_version(a)}"), plain(f"B: {code_version(b)}")]
    if code_version(a) == code_version(b):
        lines = [plain(f"both: {code_version(a)}")]
    if all(commits) and commits[0] != commits[1]:
        lines.append(plain(f"to see the difference: git diff {commits[0][:10]} {commits[1][:10]}"))
    if unknown := [name for name, one in zip("AB", (a, b)) if one["git_dirty"] and not one["diff"]]:
        lines.append(plain(f'the changes of {" and ".join(unknown)} were not kept: capture="diff"'))
    return lines + _changes(a["diff"], b["diff"])


def _changes(a: str | None, b: str | None) -> list[Text]:
    """The uncommitted lines that only one of two patches has, file by file."""
    if a == b:
        return [plain("the uncommitted changes are the same")] if a else []
    files_a, files_b = _changed_lines(a or ""), _changed_lines(b or "")
    lines = []
    for file in {**files_a, **files_b}:
        in_a, in_b = files_a.get(file, []), files_b.get(file, [])
        for letter, own, other in (("A", in_a, in_b), ("B", in_b, in_a)):
            if extra := _without(own, other):
                lines.append(plain(f"{file}, only in {letter}:", "bold"))
                lines += [plain(line, _DIFF_STYLES.get(line[0], "")) for line in extra]
    return lines or [plain("their diff.patch files change the same lines, but are not the same")]


def _changed_lines(patch: str) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        head, _, hunks = section.partition("\n@@")
        names, *notes = head.split("\n")
        changed = [line for line in hunks.split("\n")[1:] if line.startswith(("+", "-"))]
        # A binary or a renamed file has only notes.
        files[names.rpartition(" b/")[2]] = changed or [*filter(None, notes)]
    return files


def _without(lines: list[str], others: list[str]) -> list[str]:
    unmatched, kept = Counter(others), []
    for line in lines:
        unmatched[line] -= 1
        if unmatched[line] < 0:
            kept.append(line)
    return kept


def _packages(a: Info, b: Info, screen: Screen) -> Part:
    if a["packages"] and b["packages"]:
        sides = [
            {"python": (one["versions"] or {}).get("python"), **one["packages"]} for one in (a, b)
        ]
        return _table("Packages", "package", sides[0], sides[1], screen)
    if a["versions"] and b["versions"]:  # All that an older run has.
        return _table("Main packages", "package", a["versions"], b["versions"], screen)
    unknown = " and ".join(name for name, one in zip("AB", (a, b)) if not one["versions"])
    return Part([plain(f"not known for {unknown}")], "Packages")


def _metrics(a: Info, b: Info, screen: Screen) -> Part:
    sides = a["metrics"], b["metrics"]
    rows = [
        [name, *(f"{side[name]['last']:.5g}" if name in side else _ABSENT for side in sides)]
        for name in by_interest(sides)
    ]
    header, *lines = aligned([["", "A", "B"], *rows], screen.width, right_from=1)
    header.stylize("dim")
    return Part(lines, "Last values", header=header)
