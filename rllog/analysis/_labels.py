"""Text for figures and tables. An author's label is markup, and a name from a run never is."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

# pdfLaTeX has Greek letters only in maths, and only those that do not look like Latin ones.
_GREEK = {
    letter: name.title() if letter.isupper() else name
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_LATEX_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # Bare, these would be read as an argument of the \\ that ends the row before.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "→": r"$\to$",
    "†": r"$^\dagger$",
}
_SYMBOLS = {name: letter for letter, name in _GREEK.items()} | {"times": "\u00d7", "pm": "±"}
_MATHS = re.compile(r"((?<!\\)\$.+?(?<!\\)\$)")
_FONT_COMMAND = re.compile(r"\\(?:text|math|emph)[a-z]*\{([^{}]*)\}")
_WORD = re.compile(rf"(?:{_MATHS.pattern}|\{{.*?\}}|\S)+| +")


class _Piece(NamedTuple):
    """A stretch of a label."""

    text: str
    is_markup: bool


class Label(str):
    """Text that has an author's markup in it. As a `str`, it is how that reads without LaTeX."""

    pieces: tuple[_Piece, ...]


def _of_pieces(pieces: Iterable[_Piece]) -> str:
    own = tuple(pieces)
    if not any(piece.is_markup for piece in own):
        return "".join(piece.text for piece in own)
    label = Label("".join(_plain(text) if is_markup else text for text, is_markup in own))
    label.pieces = own
    return label


def _pieces(text: str) -> tuple[_Piece, ...]:
    return text.pieces if isinstance(text, Label) else (_Piece(text, False),)


def markup(source: str) -> str:
    """A label as its author wrote it, in LaTeX or mathtext."""
    return _of_pieces([_Piece(source, True)])


def joined(*texts: str, between: str = "") -> str:
    """As `str.join`, which would forget what is markup."""
    parts = [part for text in texts for part in (between, text)][1:]
    return _of_pieces(piece for part in parts for piece in _pieces(part))


def written(text: str, escape: Callable[[str], str], convert: Callable[[str], str] = str) -> str:
    """For one format: names go through `escape`, and markup through `convert`."""
    return "".join((convert if is_markup else escape)(one) for one, is_markup in _pieces(text))


def latex(text: str) -> str:
    return written(text, _latex_name, _latex_markup)


def _latex_name(name: str) -> str:
    escaped = name.translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two hyphens would become a dash.


def _latex_markup(source: str) -> str:
    """Mathtext needs no escapes outside maths. In LaTeX, `50%` would cut a table's row short."""

    def escape(text: str) -> str:
        bare = rf"(?<!\\)[%&#]|^[\[*]|[{''.join(_GREEK)}]"
        # An underscore in a command's argument, such as the key of a citation, is the author's.
        bare += "" if re.search(r"\\[A-Za-z]", text) else r"|(?<!\\)[_^]"
        return re.sub(bare, lambda sign: _LATEX_ESCAPES[sign[0]], text)

    return _outside_maths(source, escape)


def mathtext(text: str) -> str:
    def convert(source: str) -> str:
        return _outside_maths(source, lambda part: _without_commands(part, "%&#_"))

    return written(text, lambda name: name.replace("$", r"\$"), convert)


def _plain(source: str) -> str:
    symbols = re.sub(r"\\([A-Za-z]+)", lambda name: _SYMBOLS.get(name[1], name[0]), source)
    return _without_commands(_MATHS.sub(lambda maths: maths[0][1:-1], symbols), "%&#_$")


def _without_commands(source: str, signs: str) -> str:
    return re.sub(rf"\\([{signs}])", r"\1", _FONT_COMMAND.sub(r"\1", source))


def _outside_maths(source: str, change: Callable[[str], str]) -> str:
    parts = _MATHS.split(source)
    return "".join(part if place % 2 else change(part) for place, part in enumerate(parts))


def has_open_maths(source: str) -> bool:
    return len(re.findall(r"(?<!\\)\$", source)) % 2 == 1


def wrapped(text: str, width: int) -> list[str]:
    """The lines of a text. None ends inside maths or braces."""
    if not isinstance(text, Label):
        return [line for part in text.split("\n") for line in textwrap.wrap(part, width) or [""]]
    words = [""]
    for source, is_markup in text.pieces:
        for match in _WORD.finditer(source):
            if match[0].isspace():
                words.append("")
            else:
                words[-1] = joined(words[-1], markup(match[0]) if is_markup else match[0])
    lines = words[:1]
    for word in words[1:]:
        if len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] = joined(lines[-1], " ", word)
        else:
            lines.append(word)
    return lines
