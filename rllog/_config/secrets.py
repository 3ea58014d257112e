"""Recognising and masking secrets, as docs/secrets.md describes.

A secret is a value that stands under a secret's name: a config's key, a variable, an option, or a
label in a text. `Masker` hides it there, and wherever else it turns up.

The capture's copier imports this module, so it imports only the standard library.
"""

import enum
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

MASK = "***"
_Span = tuple[int, int]


# Names and values.


class _Name(enum.Enum):
    """How surely a name announces a secret. Each value is a pattern for the name's ending."""

    PASSWORD = "passw(?:or)?ds?|passphrase"
    CERTAIN = (
        "secrets?|(?:api|secret|access|private)_?keys?|(?:access|auth|api|hf)_?tokens?"
        "|authorization|webhook(?:_url)?"
    )
    LIKELY = "token|pwd|auth|cookies?|credentials?|creds"
    POSSIBLE = "keys?|tokens|pass|sig|signature"


_ENDINGS = [(kind, re.compile(f"(?:{kind.value})$")) for kind in _Name]
_OF_A_VOCABULARY = re.compile(
    "(?:^|_)(?:[be]os|eo[dt]|pad|padding|unk|sep|cls|mask|start|stop|end|truncate|special|image"
    "|video|audio|action|think|next|last|first|per)_token$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_PLURAL = re.compile("[^s]s$", re.IGNORECASE)
_LONGEST_NAME = 48
_PLACEHOLDER = re.compile(
    r"[*?]*|\[\]|none|null|true|false|auto|default|disabled|\$\{[\w.:]+\}", re.IGNORECASE
)
_MARKUP_OR_PATH = re.compile(r"<.*>|\[.*\]|\W+|(?:~|\.*|[A-Z]:)[/\\][^+=]*", re.DOTALL)
_NUMBER = re.compile(r"[-+]?[\d.]{1,20}(?:e[-+]?\d+)?")
_SPACE = re.compile(r"\s")
_LONG_WORD = re.compile("[A-Za-z0-9]{16,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@lru_cache(4096)
def _kind_of(name: str) -> _Name | None:
    words = _WORD_BREAK.sub("_", name).lower()
    if _OF_A_VOCABULARY.search(words):
        return _Name.POSSIBLE
    return next((kind for kind, ending in _ENDINGS if ending.search(words)), None)


@lru_cache(4096)
def _kind_in_section(section: str) -> _Name | None:
    """What the keys above a value say of it. `api_keys` lists secrets; `auth` has settings too."""
    names = section.split(".")
    kinds = [_kind_of(name[-_LONGEST_NAME:]) for name in names if _PLURAL.search(name)]
    if _PLURAL.search(names[-1]) and kinds[-1] in (_Name.PASSWORD, _Name.CERTAIN):
        return kinds[-1]
    return _Name.POSSIBLE if any(kinds) or any(map(is_secret_name, names)) else None


def is_secret_name(name: str) -> bool:
    """Whether the name alone says that it is a secret's, so that an object there is not read."""
    return _kind_of(name[-_LONGEST_NAME:]) not in (None, _Name.POSSIBLE)


def holds_secret(name: str, value: object) -> bool:
    """Whether this value, under this name or dotted key, is a secret."""
    kinds = _kinds_of_key(name)
    return any(kinds) and any(_is_secret(kind, name, value) for kind in kinds)


def _kinds_of_key(name: str) -> tuple[_Name | None, _Name | None]:
    """What a dotted key says of its value: by its end, and by the sections above."""
    return _kind_of(name[-_LONGEST_NAME:]), _kind_in_section(name.rpartition(".")[0])


def _is_secret(kind: _Name | None, name: str, value: object) -> bool:
    if not isinstance(value, str):
        return kind is _Name.PASSWORD and type(value) in (int, float)
    if kind is None or _PLACEHOLDER.fullmatch(value):
        return False
    if kind is _Name.POSSIBLE or (kind is _Name.LIKELY and _MARKUP_OR_PATH.fullmatch(value)):
        # The shell's PWD is a path, which may well have a hash in it.
        return not name.lower().endswith("pwd") and _looks_random(value)
    return True


def is_secret_text(name: str, text: str) -> bool:
    """Whether a logged text is one word that its name gives away, as when a config's keys are."""
    if _SPACE.search(text) or not _holds_secret_as_typed(name, text):
        return False
    return _kind_of(name[-_LONGEST_NAME:]) is not _Name.LIKELY or _looks_random(text)


def _holds_secret_as_typed(name: str, text: str) -> bool:
    """As `holds_secret`, for where a number is a text too."""
    return holds_secret(name, 0 if _NUMBER.fullmatch(text) else text)


def _looks_random(text: str) -> bool:
    return any(map(_is_random_word, _LONG_WORD.findall(text))) or bool(_UUID.search(text))


def _is_random_word(word: str) -> bool:
    """`Walker2DBulletEnv` is not."""
    digits, capitals = sum(map(str.isdigit, word)), sum(map(str.isupper, word))
    is_mixed = 0.3 * len(word) <= digits + capitals < len(word)
    return is_mixed or 4 <= digits < len(word) or len(word) >= 32


# Secrets inside a text. A pattern either has a bounded length or keeps all that it has read, so
# the time is linear.

_LABEL = re.compile(
    f"(?P<ending>{'|'.join(kind.value for kind in _Name)}|webhook-url)"
    r"""(?:\\?["']?[*`]{0,2}[ \t]{0,40}(?P<sign>=(?!=)|:(?!:)|\|)(?:\*\* )?[ \t]{0,40}|["'], | )"""
    r"(?P<scheme>(?:Bearer|Basic|Token) )?",
    re.IGNORECASE,
)
_IN_EVERY_LABEL = re.compile("pass|secret|key|token|auth|webhook|pwd|cookie|cred|sig")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_VALUE = re.compile(
    r'"(?P<double>(?:[^"\\\n]|\\.)*)'
    r"|'(?P<single>(?:[^'\\\n]|\\.)*)"
    r"|(?P<bare>\$\{[\w.:]+\}|\[[^\]\n]*\]?|[^\s,)}]*[^\s,)}'\"])"
)
_VALUE_IN_QUERY = re.compile(r"(?P<bare>[^\s&#'\")]+)")
_VALUE_IN_TABLE = re.compile(r"(?P<bare>[^|\n]*[^|\s])")
_LONGEST_JUDGED = 200
_URL_LOGIN = re.compile(r"://(?P<user>[^/\s:@\"]*)(?::(?P<password>[^/\s\"]+))?@")
_URL = re.compile(r"://[^\s'\"]+")
_BEARER = re.compile(r"Bearer ([\w.~+/=-]{16,})")
_BRANDS = re.compile("hf_|gh[opsur]_|github_pat_|glpat-|sk-|xox[abprs]-|wandb_v1_")
_BRANDED = re.compile(rf"\b(?:{_BRANDS.pattern})[\w-]{{20,}}")
_SHORTEST_TOKEN = 16
# A shorter secret turns up by chance inside other words, or as an ordinary word or number.
_SHORTEST_INSIDE, _SHORTEST_WORD, _SHORTEST_MIXED_WORD = 8, 6, 4
_MOST_KNOWN = 1000


def _announced(text: str) -> Iterator[_Span]:
    """Where a text has secrets that it announces itself: by a label, a prefix or a URL's form."""
    if _IN_EVERY_LABEL.search(text.lower()):  # Far quicker than a search that ignores case.
        yield from _labelled(text)
    if "://" in text:
        yield from _in_urls(text)
    if "Bearer " in text:
        yield from (found.span(1) for found in _BEARER.finditer(text))
    if _BRANDS.search(text):
        yield from (found.span() for found in _BRANDED.finditer(text) if _looks_random(found[0]))


def _in_urls(text: str) -> Iterator[_Span]:
    for login in _URL_LOGIN.finditer(text):
        if len(login["user"]) >= _SHORTEST_TOKEN:
            yield login.span("user")
        if login["password"] and not login["password"].startswith("${"):
            yield login.span("password")
    for url in _URL.finditer(text):
        if "hooks" in url[0]:  # A webhook's address is its key.
            words = _LONG_WORD.finditer(text, *url.span())
            yield from (word.span() for word in words if _is_random_word(word[0]))


def _labelled(text: str) -> Iterator[_Span]:
    """The values in `password=x`, `"token": "x"`, `|api_key|x|`, `?sig=x` and `--secret x`."""
    position = 0
    while label := _LABEL.search(text, position):
        position, name_end = label.end(), label.end("ending")
        before = text[max(0, name_end - _LONGEST_NAME) : name_end]
        lead = before.rstrip(_NAME_CHARACTERS)
        name, in_query = before[len(lead) :], lead.endswith(("?", "&"))
        if not (label["sign"] or name.startswith("--")):
            position = name_end
            continue
        form = _VALUE_IN_QUERY if in_query else _VALUE_IN_TABLE if label["sign"] == "|" else _VALUE
        start = form.match(text, position, position + _LONGEST_JUDGED)
        if start and _is_secret_in_text(name, start, in_query or bool(label["scheme"])):
            whole = form.match(text, position) or start
            position = whole.end()
            yield whole.span(whole.lastgroup or 0)


def _is_secret_in_text(name: str, found: re.Match[str], in_request: bool) -> bool:
    value, kind = found[found.lastgroup or 0], _kind_of(name)
    if in_request and len(value) >= _SHORTEST_TOKEN and not value.startswith("${"):
        return True
    if value.startswith("--"):  # The next option, after a switch.
        return False
    # `token` is a word of code and prose too, as in `token = tokens[0]`.
    is_literal = in_request or (found.lastgroup != "bare" and len(value) >= _SHORTEST_INSIDE)
    if kind is _Name.LIKELY and not (is_literal or _looks_random(value)):
        return False
    return _holds_secret_as_typed(name, value)


# Finding the secrets that are then masked everywhere.


def in_text(text: str) -> set[str]:
    """The keys that a text announces. What is no more than a word is not taken for one."""
    return {found for start, end in _announced(text) if _looks_random(found := text[start:end])}


def in_environment() -> dict[str, str]:
    """The environment variables that hold secrets, by name."""
    # Each text asks for this, and a cluster sets hundreds of variables, so few values are read.
    names = (name for name in os.environ if any(_kinds_of_key(name)))
    variables = ((name, os.environ.get(name, "")) for name in names)
    return {name: value for name, value in variables if _holds_secret_as_typed(name, value)}


def in_config(raw: Any) -> set[str]:
    """The secrets in nested dicts and lists."""
    found: set[str] = set()
    for path, value in leaves(raw):
        if holds_secret(path, value):
            found.add(str(value))
        if isinstance(value, str):
            found |= in_text(value)
    return found


def leaves(raw: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested dicts and lists, with its dotted key."""
    if isinstance(raw, dict):
        for key, item in raw.items():
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(raw, list | tuple):
        for item in raw:
            yield from leaves(item, path)
    else:
        yield path, raw


_OPTION = re.compile(r"([-+~\w.@/]+)=(.*)", re.DOTALL)


def _split_arguments(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument as what is no secret and what is, after `--password` or `api_key=`."""
    option = ""
    for argument in arguments:
        if not argument.startswith("--") and _holds_secret_as_typed(option, argument):
            yield "", argument
        elif (pair := _OPTION.fullmatch(argument)) and _holds_secret_as_typed(*pair.groups()):
            yield f"{pair[1]}=", pair[2]
        else:
            yield argument, ""
        option = argument if argument.startswith("-") and "=" not in argument else ""


def _in_command(arguments: Sequence[str]) -> Iterator[str]:
    for argument, (_, secret) in zip(arguments, _split_arguments(arguments)):
        yield from (secret, secret.strip("'\""), *in_text(argument))


def fingerprint(text: str) -> str:
    """A short hash of what may be a secret. It is slow to compute, and so to guess from."""
    return _slow_hash(text.encode(errors="backslashreplace"))


@lru_cache(256)
def _slow_hash(data: bytes) -> str:
    from hashlib import pbkdf2_hmac  # It loads OpenSSL, which few runs need.

    return pbkdf2_hmac("sha256", data, b"rllog", 20_000, 4).hex()


class Masker:
    """Hides secrets in all that is stored or sent. Call it on a text.

    It knows the secrets that it is given, and those that this process has in its environment and
    command line when it is made. It also hides those that a text announces itself.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        of_process = [*in_environment().values(), *_in_command([*map(str, sys.argv)])]
        given = sorted(secrets)[:_MOST_KNOWN]
        # A message often has a value's repr, and a key of several lines is printed line by line.
        forms = {
            form
            for secret in (*of_process, *given)
            for form in (repr(secret)[1:-1], *secret.splitlines())
        }
        self.secrets = frozenset(filter(_is_distinctive, forms))
        """What is looked for in every text."""

    def __call__(self, text: str) -> str:
        pieces, position = [], 0
        for start, end in sorted([*self._known_in(text), *_announced(text)]):
            if start >= position:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return "".join([*pieces, text[position:]])

    def command(self, arguments: Sequence[str]) -> list[str]:
        """A command's arguments, masked."""
        parts = _split_arguments(arguments)
        return [kept + MASK if secret else self(kept) for kept, secret in parts]

    def config(self, value: Any) -> Any:
        """A copy of nested dicts and lists, with each text in them masked, keys too."""
        if isinstance(value, list):
            return [self.config(item) for item in value]
        if not isinstance(value, dict):
            return self(value) if isinstance(value, str) else value
        masked: dict[str, Any] = {}
        for key, item in value.items():
            shown = self(key)
            masked[f"{shown} {len(masked)}" if shown in masked else shown] = self.config(item)
        return masked

    def name(self, name: str) -> str:
        """A run's name without secrets. A hash keeps apart the names that differ only in them."""
        masked = self(name)
        return name if masked == name else f"{without_masks(masked)}-{fingerprint(name)}"

    def _known_in(self, text: str) -> Iterator[_Span]:
        for secret in filter(text.__contains__, self.secrets):
            if len(secret) < _SHORTEST_INSIDE:
                words = re.finditer(rf"(?<!\w){re.escape(secret)}(?!\w)", text)
                yield from (word.span() for word in words)
                continue
            end = 0
            while (start := text.find(secret, end)) >= 0:
                yield start, (end := start + len(secret))


def without_masks(masked: str) -> str:
    """A masked text as a folder's name may have it, and with no label left to mask again."""
    return masked.replace(f"={MASK}", "").replace(MASK, "")


def _is_distinctive(secret: str) -> bool:
    is_plain = secret.isalpha() or secret.isdigit()
    shortest = _SHORTEST_WORD if is_plain else _SHORTEST_MIXED_WORD
    return len(secret.strip()) >= shortest and not _PLACEHOLDER.fullmatch(secret)
