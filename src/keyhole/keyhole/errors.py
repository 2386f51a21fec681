"""The one error that bad input raises, and the wording that its messages share."""

import difflib
from collections.abc import Iterable
from pathlib import Path

MAX_GZIP_RATIO = 1100  # gzip stops at 1032 to 1, so a file that declares more is lying


class InputError(ValueError):
    """Input that Keyhole refuses. The message names the file or argument, and the cause."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not one of `known`, and suggest the nearest."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name)[:80].lower(), names, n=1, cutoff=0.5)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"unknown {what} {str(name)[:80]!r}{hint} Known: {listed or 'none'}"


def require_file(path: Path, max_bytes: int) -> None:
    """Refuse a file that is absent, empty or too large, before any reader opens it."""
    if not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path}: the file is empty")
    if size > max_bytes:
        raise InputError(f"{path}: {size / 1e6:.1f} MB is over the limit of {max_bytes / 1e6:g} MB")


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a user's UTF-8 file."""
    require_file(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
