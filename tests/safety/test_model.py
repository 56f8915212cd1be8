"""Any history of edits and reruns gives the dataset that a few lines of Python predict."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import vidpack
from tests.safety.support import FORMATS, SEQ, Project, touch

PATHS = st.sampled_from(["ant/a.mp4", "cat/a.mp4", "cat/b.mp4", "dog/a.mp4"])
BROKEN = (None, 0)
CONTENTS = st.sampled_from([BROKEN, (10, 1), (20, 1), (30, 2), (40, 4)])
EDITS = st.tuples(PATHS, CONTENTS | st.sampled_from(["delete", "touch"]))


class Folder(RuleBasedStateMachine):
    def __init__(self, format, decoded):
        super().__init__()
        self.project, self.decoded = Project(Path(tempfile.mkdtemp()), format), decoded
        self.files, self.seen, self.clips, self.classes = {}, {}, {}, []

    def teardown(self):
        shutil.rmtree(self.project.root)

    @rule(edits=st.lists(EDITS, max_size=4), prune=st.booleans(), retry=st.booleans())
    def edit_and_rerun(self, edits, prune, retry):
        for path, edit in edits:
            self.edit(path, edit)
        if not self.files:
            with pytest.raises(vidpack.UsageError):
                self.project.convert(prune=prune)
            return
        self.decoded.clear()
        report = self.project.convert(prune=prune, retry_failed=retry)
        due = self.predict(prune, retry)
        assert sorted(self.decoded) == due
        assert sorted(report.failures) == [path for path in due if self.files[path] == BROKEN]
        assert report.videos_gone == len(self.clips.keys() - self.files.keys())
        rows = [(path, number) for path, numbers in self.clips.items() for number in numbers]
        assert self.project.rows() == [(number, path[:3]) for path, number in rows]
        reader = vidpack.open(self.project.out)
        assert [reader.info(row).path for row in range(len(reader))] == [path for path, _ in rows]
        assert reader.classes == self.classes
        assert self.project.faults() == []

    @rule(what=st.sampled_from(["out", "data"]))
    def move_the_dataset(self, what):
        if self.project.out.exists():
            self.project.out = self.project.out.rename(self.project.out.with_name(what))

    def edit(self, path, edit):
        if edit == "delete" and self.files.pop(path, None):
            (self.project.videos / path).unlink()
        elif edit == "touch" and path in self.files:
            touch(self.project.videos / path)
        elif isinstance(edit, tuple):
            self.files[path] = edit
            self.project.put(path, *edit)

    def predict(self, prune, retry):
        """Returns the videos to be decoded."""
        due = [
            path
            for path, content in sorted(self.files.items())
            if content != self.seen.get(path) or (retry and content == BROKEN)
        ]
        for path in due:
            first, count = self.files[path]
            if count:
                self.clips[path] = range(first, first + count * SEQ, SEQ)
        self.seen = self.files.copy() if prune else self.seen | self.files
        self.clips = {
            path: numbers
            for path, numbers in self.clips.items()
            if not prune or self.files.get(path, BROKEN) != BROKEN
        }
        self.classes += sorted({path[:3] for path in self.files} - set(self.classes))
        return due


@pytest.mark.parametrize("format", FORMATS)
def test_reruns_follow_the_model(format, decoded):
    run_state_machine_as_test(
        lambda: Folder(format, decoded), settings=settings(max_examples=20, stateful_step_count=12)
    )
