"""Recognising and masking secrets."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

MASK = "***"
_PASSWORD_ENDINGS = ("password", "passwd")
_ENDINGS = (
    *_PASSWORD_ENDINGS,
    *("secret", "api_key", "apikey", "secret_key", "access_key"),
    *("access_token", "auth_token", "api_token", "hf_token"),
)
# A shorter secret turns up by chance inside other words, or as a whole ordinary value.
_SHORTEST_INSIDE, _SHORTEST_WHOLE = 8, 6
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")
_ANY_ENDING = "|".join(_ENDINGS).replace("_", "[-_]")
_ASSIGNED = r"""["']?\s*[=:]\s*)("[^"]*"|'[^']*'|[^,}\s)]+)"""
_ASSIGNMENT = re.compile(f"((?:{_ANY_ENDING}){_ASSIGNED}", re.IGNORECASE)
_SUSPECT = "token|pwd|passphrase|credentials?|creds|auth|authorization|cookies?|webhook(?:_url)?"
_SUSPECT_NAME = re.compile(f"(?:{_SUSPECT})$", re.IGNORECASE)
_SUSPECT_ASSIGNMENT = re.compile(f"((?:{_SUSPECT}){_ASSIGNED}", re.IGNORECASE)
_LONG_WORD = re.compile("[A-Za-z0-9]{24,}")
_LOOKS_RANDOM = re.compile(r"\d[A-Za-z]|\d{6}")
# An HTTP error tells its URL, and often its headers. Nothing else may know the key in them.
_CREDENTIAL = re.compile(
    r"(?<=://)[\w.~%-]{16,}(?=@)"
    r"|([?&][\w-]{0,30}(?:token|key|sig|signature|credential)=|\bBearer (?=[\w.~+/-]{16}))"
    r"[^\s&'\")]+",
    re.IGNORECASE,
)


def is_secret_key(key: str) -> bool:
    return key.lower().replace("-", "_").endswith(_ENDINGS)


def holds_secret(key: str, value: object) -> bool:
    """Whether a value is a secret: text under a secret key, or a password read as a number."""
    if isinstance(value, str):
        return value not in ("", "???") and is_secret_key(key)
    return type(value) in (int, float) and key.lower().endswith(_PASSWORD_ENDINGS)


def mask_likely_secrets(name: str, text: str, known: set[str]) -> str:
    """Mask what may be a credential in a text that nobody chose to log, such as an attribute.

    It is a guess, so only what has both the name and the look of one is added to `known`.
    """
    looks_random = len(text) >= _SHORTEST_INSIDE and _LOOKS_RANDOM.search(text)
    # `key="observation"` and `pad_token="<pad>"` are settings.
    is_named_so = _SUSPECT_NAME.search(name) or (looks_random and name.lower().endswith("key"))
    if is_named_so and text[:1] not in "<[?":
        if looks_random and len(text) >= 2 * _SHORTEST_INSIDE:
            known.add(text)
        return MASK
    text = _SUSPECT_ASSIGNMENT.sub(rf"\g<1>{MASK}", text)
    return _LONG_WORD.sub(lambda word: MASK if _LOOKS_RANDOM.search(word[0]) else word[0], text)


def from_environment() -> dict[str, str]:
    """The environment variables that hold secrets, by name."""
    return {
        name: value
        for name, value in os.environ.copy().items()
        if value and (is_secret_key(name) or name.upper().endswith("_TOKEN"))
    }


def leaves(raw: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of an unresolved config, with its nearest key."""
    if isinstance(raw, dict):
        for inner, item in raw.items():
            yield from leaves(item, str(inner))
    elif isinstance(raw, list | tuple):
        for item in raw:
            yield from leaves(item, key)
    else:
        yield key, raw


def names_that_yield_secrets(raw: Any) -> set[str]:
    """Secret keys and variables, and the keys that interpolate any of these."""
    pairs = list(leaves(raw))
    names = {*from_environment(), *(key for key, value in pairs if holds_secret(key, value))}
    texts = [(key, value) for key, value in pairs if isinstance(value, str) and "${" in value]
    while more := {key for key, text in texts if any(name in text for name in names)} - names:
        names |= more
    return names


def mask(text: str, secrets: Iterable[str], *, however_short: bool = False) -> str:
    """Mask known secrets, and passwords in URLs."""
    for secret in sorted(secrets, key=len, reverse=True):
        whole = secret == text and len(secret) >= _SHORTEST_WHOLE
        if however_short or whole or len(secret) >= _SHORTEST_INSIDE:
            text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\g<1>{MASK}", text) if "@" in text else text


def mask_assignments(text: str) -> str:
    """Mask `password=...` inside an object's repr or a command-line argument."""
    return _ASSIGNMENT.sub(rf"\g<1>{MASK}", text)


def mask_credentials(text: str) -> str:
    """Mask tokens in URLs and in `Bearer` headers."""
    return _CREDENTIAL.sub(rf"\g<1>{MASK}", text)


def mask_command(arguments: Sequence[str], secrets: Iterable[str] = ()) -> list[str]:
    """A command's arguments with their secrets masked, as in `--password x` and `api_key=x`."""
    known = [*secrets, *from_environment().values()]
    masked = []
    for previous, argument in zip(["", *arguments], arguments):
        key, equals, _ = argument.partition("=")
        if previous.startswith("-") and "=" not in previous and is_secret_key(previous):
            masked.append(MASK)
        elif equals and is_secret_key(key):
            masked.append(f"{key}={MASK}")
        else:
            masked.append(mask_assignments(mask(argument, known)))
    return masked


class LineMasker:
    """Hides known secrets, passwords in URLs, and the value in the likes of `api_key=...`."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # A key of several lines is printed, and so has to be found, as those lines.
        self.secrets = frozenset(line for secret in secrets for line in secret.splitlines())

    def __call__(self, line: str) -> str:
        line = mask(line, [secret for secret in self.secrets if secret in line])
        if "://" in line or "?" in line or "earer " in line:
            line = mask_credentials(line)
        return mask_assignments(line) if "=" in line or ":" in line else line

    def lines(self, text: str) -> str:
        return "\n".join(map(self, text.split("\n")))
