"""Something-Something v2: the class is a row's template, not its `label`."""

from vidpack.sources.labels.cells import name_of, one_label, text_of
from vidpack.sources.labels.class_files import classes_beside
from vidpack.sources.labels.rows import Listing, Place, Row
from vidpack.sources.labels.tables import Cells, Table

_CLASS_FILES = ("something-something-v2-labels.json", "labels.json")


def recognizes(table: Table) -> bool:
    is_test_file = table.columns == ["id"] and not table.separator
    return is_test_file or table.has("id", "template")


def read(table: Table) -> Listing:
    video = table.require("id")
    template = table.require("template") if table.has("label") else table.find("template")

    def rows_of(place: Place, cells: Cells) -> tuple[Row]:
        text = "" if template is None else text_of(cells[template])
        labels = one_label(text.replace("[", "").replace("]", ""))
        return (Row(place, name_of(cells[video]), labels),)

    return Listing(table.read(rows_of), classes_beside(table.path, *_CLASS_FILES))
