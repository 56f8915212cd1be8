"""Any history of edits and reruns gives the dataset that a few lines of Python predict."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import vidpack
from tests.run.safety.support import KINDS, SEQ, Project, permissions_enforced, touch
from vidpack.dataset.formats import open_store

NAMES = ["ant/a.mp4", "cat/a.mp4", "cat/b.mp4", "dog/a.mp4"]
PATHS = st.sampled_from(NAMES)
BROKEN = (None, 0)
CONTENTS = st.sampled_from([BROKEN, (10, 1), (20, 1), (30, 2), (40, 4)])
EDITS = st.tuples(PATHS, CONTENTS | st.sampled_from(["delete", "touch"]))
# For one run: a file or its folder is unreadable, or is a link to a disk that is away.
MISHAPS = st.tuples(
    PATHS, st.sampled_from(["locked", "away", "folder locked", "folder listed only", "folder away"])
)


class Folder(RuleBasedStateMachine):
    def __init__(self, format, decoded):
        super().__init__()
        self.project, self.decoded = Project(Path(tempfile.mkdtemp()), format), decoded
        self.files, self.seen, self.clips, self.classes = {}, {}, {}, []
        self.touched = set()

    def teardown(self):
        shutil.rmtree(self.project.root)

    @rule(
        edits=st.lists(EDITS, max_size=4),
        mishap=st.none() | MISHAPS,
        prune=st.booleans(),
        retry=st.booleans(),
    )
    def edit_and_rerun(self, edits, mishap, prune, retry):
        for path, edit in edits:
            self.edit(path, edit)
        self.decoded.clear()
        with self.struck(mishap) as (unseen, locked, away), permissions_enforced():
            listed = [path for path in self.files if path[:3] != unseen]
            if not listed or (prune and listed == [away]):
                with pytest.raises(vidpack.UsageError):
                    self.project.convert(prune=prune)
                return
            report = self.project.convert(prune=prune, retry_failed=retry)
        due, failed = self.predict(listed, unseen, locked, away, prune, retry)
        assert sorted(self.decoded) == due
        assert sorted(report.failures) == sorted([*failed, *filter(None, [unseen])])
        gone = [path for path in self.clips if path not in self.files and path[:3] != unseen]
        assert report.videos_gone == len(gone)
        if not self.project.out.exists():
            assert not self.clips
            self.seen, self.classes = {}, []
            return
        if self.project.format == "sharded":  # where videos from the end fill gaps
            found = dict(self.project.read())
            assert found.keys() == self.clips.keys()
            self.clips = {path: self.clips[path] for path in found}
        rows = [(path, number) for path, numbers in self.clips.items() for number in numbers]
        assert self.project.rows() == [(number, path[:3]) for path, number in rows]
        assert [path for path, _ in self.project.read()] == [path for path, _ in rows]
        assert list(open_store(self.project.out).header.classes) == self.classes
        assert self.project.faults() == []

    @contextlib.contextmanager
    def struck(self, mishap):
        """Gives the folder that can't be seen, the file that is locked and the one that is away."""
        path, what = mishap or ("none", "")
        name = path[:3] if what.startswith("folder") else path
        place, aside = self.project.videos / name, self.project.root / "aside"
        if not place.exists():
            yield None, None, None
            return
        if what.endswith("away"):
            place.rename(aside)
            place.symlink_to("nowhere")
        else:
            place.chmod(0o644 if what == "folder listed only" else 0)
        yield tuple(
            name if what.startswith(kind) else None for kind in ("folder", "locked", "away")
        )
        if what.endswith("away"):
            place.unlink()
            aside.rename(place)
        place.chmod(0o755)

    @rule(what=st.sampled_from(["out", "data"]))
    def move_the_dataset(self, what):
        if self.project.out.exists():
            self.project.out = self.project.out.rename(self.project.out.with_name(what))

    def edit(self, path, edit):
        self.touched.add(path)
        if edit == "delete" and self.files.pop(path, None):
            (self.project.videos / path).unlink()
        elif edit == "touch" and path in self.files:
            touch(self.project.videos / path)
        elif isinstance(edit, tuple):
            # Equal bytes under another name would be a move, which `Splits` covers.
            edit = edit if edit == BROKEN else (edit[0] + 40 * NAMES.index(path), edit[1])
            self.files[path] = edit
            self.project.put(path, *edit)

    def predict(self, listed, unseen, locked, away, prune, retry):
        """Returns the videos that are tried, and those of them that fail."""
        due, failed = [], []
        for path in sorted(listed):
            content = self.files[path]
            is_due = content != self.seen.get(path) or (retry and content == BROKEN)
            if path == away or (path == locked and (is_due or path in self.touched)):
                due.append(path)
                failed.append(path)
                if path not in self.clips:
                    self.seen.pop(path, None)
                continue
            self.touched.discard(path)
            self.seen[path] = first, count = content
            due += [path] * is_due
            failed += [path] * (is_due and not count)
            if count:
                self.clips[path] = range(first, first + count * SEQ, SEQ)
            elif prune:
                self.clips.pop(path, None)
        for path in [path for path in self.seen if path not in self.files]:
            if prune and path[:3] != unseen:
                del self.seen[path]
                self.clips.pop(path, None)
        self.classes += sorted({path[:3] for path in listed} - set(self.classes))
        return due, failed


CLIPS = {"a.mp4": (10, 1), "b.mp4": (20, 1), "c.mp4": (30, 2), "d.mp4": (40, 3)}
VIDEOS, CLASSES = st.sampled_from(sorted(CLIPS)), st.sampled_from(["cat", "dog"])


class Splits(RuleBasedStateMachine):
    """The training split, as folders or a label file's column say. z.mp4 always stays in it."""

    def __init__(self, format, has_file):
        super().__init__()
        self.project, self.has_file = Project(Path(tempfile.mkdtemp()), format), has_file
        self.content = CLIPS | {"z.mp4": (50, 1)}
        self.wanted = dict.fromkeys(self.content, ("train", "cat"))
        self.paths = {name: self.place(name) for name in self.content}
        self.stored = {}
        for name, path in self.paths.items():
            self.project.put(path, *self.content[name])
        self.rerun(prune=False)

    def teardown(self):
        shutil.rmtree(self.project.root)

    def place(self, name):
        split, label = self.wanted[name]
        return f"{label}/{name}" if self.has_file else f"{split}/{label}/{name}"

    @rule(name=VIDEOS, split=st.sampled_from(["train", "val", None]), label=CLASSES)
    def reassign(self, name, split, label):
        if name in self.paths and (split or self.has_file):
            self.wanted[name] = split, label
            (target := self.project.videos / self.place(name)).parent.mkdir(
                exist_ok=True, parents=True
            )
            (self.project.videos / self.paths[name]).rename(target)
            self.paths[name] = self.place(name)

    @rule(name=VIDEOS)
    def delete(self, name):
        if path := self.paths.pop(name, None):
            (self.project.videos / path).unlink()

    @rule(prune=st.booleans())
    def rerun(self, prune):
        options = {"split": "train", "prune": prune}
        if self.has_file:
            listed = [(name, *row) for name, row in self.wanted.items() if row[0]]
            lines = [f"{self.place(name)},{label},{split}\n" for name, split, label in listed]
            options["labels"] = self.project.root / "labels.csv"
            options["labels"].write_text("".join(["path,label,split\n", *lines]))
        due = {name: path for name, path in self.paths.items() if self.wanted[name][0] == "train"}
        lost = [name for name in self.paths if self.stored.get(name) not in (None, due.get(name))]
        if not prune and 2 * self.count(lost) > self.count(self.stored):
            with pytest.raises(vidpack.UsageError, match="--prune"):
                self.project.convert(**options)
        else:
            self.project.convert(**options)
            vanished = {name: path for name, path in self.stored.items() if name not in self.paths}
            self.stored = due if prune else due | vanished
        assert sorted(self.project.rows()) == sorted(
            (self.content[name][0] + clip * SEQ, path.split("/")[-2])
            for name, path in self.stored.items()
            for clip in range(self.content[name][1])
        )
        assert self.project.faults() == []

    def count(self, names):
        return sum(self.content[name][1] for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "has_file"), [("zarr", False), ("npy", True), ("sharded", True), ("cache", False)]
)
def test_moves_and_edited_splits_follow_the_model(format, has_file, decoded):
    run_state_machine_as_test(
        lambda: Splits(format, has_file), settings=settings(max_examples=10, stateful_step_count=16)
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", KINDS)
def test_reruns_follow_the_model(format, decoded):
    run_state_machine_as_test(
        lambda: Folder(format, decoded), settings=settings(max_examples=15, stateful_step_count=12)
    )
