"""Names of splits, which datasets spell in several ways."""

import re
import unicodedata

STANDARD_SPLITS = ("train", "val", "test")

_SYNONYMS = {
    "training": "train",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "testing": "test",
}


def split_key(name: str) -> str:
    """Equal for the spellings of one split: "Validation" and "val"."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip(" ./")
    return _SYNONYMS.get(plain, plain)


def is_named_in(split: str, file_name: str) -> bool:
    """Whether a file such as "trainlist01.txt" says that it is this split."""
    words = re.findall(r"[^\W\d_]+", file_name.casefold())
    return split_key(split) in {split_key(word.removesuffix("list")) for word in words}
