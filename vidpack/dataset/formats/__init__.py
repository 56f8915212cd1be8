"""The formats in which a dataset can be stored, and telling which one a folder has."""

from vidpack.dataset.files import read_json
from vidpack.dataset.formats.jpegs import JpegStore
from vidpack.dataset.formats.mp4 import Mp4Store
from vidpack.dataset.formats.npy import NpyStore
from vidpack.dataset.formats.records import RecordStore
from vidpack.dataset.formats.zarr import ZarrStore
from vidpack.dataset.ledger import LEDGER
from vidpack.dataset.store import BEYOND_REPAIR, CHECKSUMS, Store
from vidpack.errors import DatasetError
from vidpack.storage import Location

DEFAULT_FORMAT, CACHE_FORMAT, CUT_FORMAT = "zarr", JpegStore.format, Mp4Store.format
# The npy format claims any folder with a manifest, so it is tried last.
STORES: dict[str, type[Store]] = {
    CACHE_FORMAT: JpegStore,
    CUT_FORMAT: Mp4Store,
    RecordStore.format: RecordStore,
    "zarr": ZarrStore,
    "npy": NpyStore,
}
CLIP_FORMATS = "zarr", "npy"


def store_type(folder: Location) -> type[Store] | None:
    """The folder's format, or None unless vidpack wrote it. Other tools write such markers too."""
    for kind in STORES.values():
        if not kind.claims(folder):
            continue
        if all((folder / kind.meta_subfolder / name).is_file() for name in (LEDGER, CHECKSUMS)):
            return kind
        try:
            attributes = kind.attributes_in(read_json(folder / kind.marker))
            if {"format_version", "recipe", "classes"} <= attributes.keys():
                return kind
        except (DatasetError, KeyError, TypeError, AttributeError):
            continue
    return None


def open_store(folder: Location) -> Store:
    kind = store_type(folder)
    if kind is None:
        fault = "is not a vidpack dataset" if folder.exists() else "does not exist"
        raise DatasetError(f"{folder} {fault}: give a folder that vidpack convert wrote")
    try:
        return kind.open(folder)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise DatasetError(f"the metadata of {folder} is damaged{BEYOND_REPAIR}") from None
