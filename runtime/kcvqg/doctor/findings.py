"""What `kcvqg doctor` reports."""

from dataclasses import dataclass
from typing import Literal

from kcvqg.errors import KcvqgError


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "note", "skipped", "fault"]
    check: str
    detail: str
    fix: str | None = None


def cause(error: Exception) -> str:
    """On one line. A library's own message may mean little without its type."""
    text = str(error) if isinstance(error, KcvqgError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())
