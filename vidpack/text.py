"""Turns users' bytes into text: label files, class files, captions and names in archives."""

import os
import threading

from vidpack.errors import UsageError

# What Windows, Excel and zip tools write. Left to choose among all that it knows, chardet takes
# short Western text for a mainframe's or DOS's.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
# chardet loads its models on first use. Threads that begin together would each load a copy.
_detecting = threading.Lock()
os.register_at_fork(
    before=_detecting.acquire, after_in_parent=_detecting.release, after_in_child=_detecting.release
)


def decode_text(
    data: bytes, encoding: str | None = None, also: tuple[str, ...] = ()
) -> tuple[str, str]:
    """The text and its encoding. Raises UnicodeError.

    `encoding` is that of text which is not Unicode, so it may stay when a file is saved as UTF-8.
    `also` names further encodings that the bytes may be in, such as DOS's for names in a zip.
    """
    import chardet

    with _detecting:
        found = chardet.detect(
            data,
            max_bytes=len(data) + 1,
            include_encodings=_ENCODINGS + also,
            compat_names=False,
            no_match_encoding="cp1252",
        )["encoding"]
    chosen = found if found and is_unicode(found) else encoding or found or "utf-8"
    return data.decode(chosen), chosen


def is_unicode(encoding: str) -> bool:
    return encoding.startswith(("utf", "ascii"))


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {name!r} is not known; give one such as cp1252, shift_jis or gbk"
        ) from None
