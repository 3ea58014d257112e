"""Masking secrets in captured text, a line at a time."""

from collections.abc import Iterable

from ..._config.secrets import mask, mask_assignments, mask_credentials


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
