"""The short, redacted form of a person's message, for a history and a screen."""

from collections.abc import Iterable

from takeback.contract.text import MESSAGE_LIMIT, clean, redact


def preview(text: str, secrets: Iterable[str] = ()) -> str:
    """The start of a message, redacted, on one line."""
    # Secrets are looked for before the lines are joined, because a value often ends where its line does.
    redacted = redact(text.strip(), secrets, 4 * MESSAGE_LIMIT)
    return clean(" ".join(redacted.split()))
