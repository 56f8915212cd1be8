"""Whether a list in UCF101's shape counts from 1, or counts from 0 and lacks class 0."""

import pytest

from tests.labels.views import ids
from vidpack.errors import UsageError
from vidpack.labels.situation import ClassMap

CLASSES = ["Archery", "Biking", "Diving"]
DOUBT = "nothing shows whether its numbers count from 0 or 1"


def video(name):
    return f"{name}/v_{name}_g01_c01.avi"


@pytest.fixture
def read(label):
    """The ids of these classes, in a list that gives them these numbers."""

    def run(numbers, name="val.txt", folders=(), **options):
        content = "".join(f"{video(each)} {number}\n" for each, number in numbers.items())
        result = label(content, map(video, {*numbers, *folders}), name, **options)
        return [ids(result)[video(each)][0][0] for each in numbers]

    return run


@pytest.mark.parametrize("name", ["ucf101_val_split_1_videos.txt", "testlist01.txt"])
def test_without_evidence_the_list_is_refused(read, name):
    with pytest.raises(UsageError, match=DOUBT):
        read({"Biking": 1, "Diving": 2}, name)


@pytest.mark.parametrize(("given", "expected"), [("ucf101", [0, 1]), ("list", [1, 2])])
def test_the_format_settles_it(read, given, expected):
    assert read({"Biking": 1, "Diving": 2}, labels_format=given) == expected


@pytest.mark.parametrize("first", [0, 1])
def test_a_class_list_shows_either_count(read, tmp_path, first):
    numbers = {"Biking": first + 1, "Diving": first + 2}
    assert read(numbers, pinned_classes=ClassMap(CLASSES)) == [1, 2]
    (tmp_path / "classInd.txt").write_text("1 Archery\n2 Biking\n3 Diving\n")
    assert read(numbers) == [1, 2]


def test_the_first_or_last_published_class_shows_it(read):
    assert read({"ApplyEyeMakeup": 1, "Biking": 11}) == [0, 10]
    assert read({"Biking": 11, "YoYo": 101}) == [10, 100]
    with pytest.raises(UsageError, match=DOUBT):
        read({"Biking": 10, "YoYo": 100})


def test_a_training_list_counts_from_one_unless_a_folder_is_left_for_class_0(read):
    numbers = {"Biking": 1, "Diving": 2}
    assert read(numbers, "trainlist01.txt") == [0, 1]
    with pytest.raises(UsageError, match=DOUBT):
        read(numbers, "trainlist01.txt", folders=CLASSES)


def test_a_dataset_keeps_the_count_that_it_was_made_with(read):
    numbers = {"Biking": 1, "Diving": 2, "Fencing": 3}
    assert read(numbers, known_classes=["Biking", "Diving"]) == [0, 1, 2]


@pytest.fixture
def read_bare(label):
    """The ids of two of the classes, in a list that has no numbers."""

    def run(name, **options):
        paths = [video("Biking"), video("Diving")]
        result = label("\n".join(paths), paths, name, **options)
        return [ids(result)[path][0][0] for path in paths]

    return run


def put_training_list(path):
    path.write_text("".join(f"{video(name)} {n}\n" for n, name in enumerate(CLASSES, 1)))


@pytest.mark.parametrize("name", ["testlist01.txt", "val.txt"])
@pytest.mark.parametrize("format", [None, "ucf101"])
def test_a_held_out_list_whose_ids_nothing_fixes_is_refused(read_bare, name, format):
    with pytest.raises(UsageError, match=r"no class numbers.* --classes.* --like"):
        read_bare(name, labels_format=format)


def test_what_fixes_the_ids_of_a_list_without_numbers(read_bare, tmp_path):
    assert read_bare("testlist01.txt", pinned_classes=ClassMap(CLASSES)) == [1, 2]
    assert read_bare("testlist01.txt", known_classes=CLASSES) == [1, 2]
    assert read_bare("testlist01.txt", known_classes=CLASSES[1:]) == [0, 1]
    put_training_list(tmp_path / "trainlist02.txt")
    assert read_bare("testlist01.txt") == [1, 2]


def test_a_training_list_that_is_not_the_lists_twin_settles_nothing(read_bare, tmp_path):
    put_training_list(tmp_path / "trainlist_mine.txt")
    with pytest.raises(UsageError, match="no class numbers"):
        read_bare("ucf_val.txt")


def test_a_training_list_needs_no_numbers(read_bare):
    assert read_bare("train.txt") == [0, 1]


@pytest.mark.parametrize(
    ("name", "known", "expected"),
    [("mine.txt", [], [0, 1]), ("testlist01.txt", ["Diving", "Biking"], [1, 0])],
    ids=["of no split", "of an existing dataset"],
)
def test_other_lists_without_numbers_get_ids_and_a_warning(label, name, known, expected):
    paths = [video("Biking"), video("Diving")]
    result = label("\n".join(paths), paths, name, known_classes=known)
    assert [ids(result)[path][0][0] for path in paths] == expected
    assert any("its ids may differ from the training list's" in each for each in result.warnings)
