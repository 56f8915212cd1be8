"""What is made from a scan: --shots, inspect --against, and report.html in a browser."""

import copy
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import vidpack
from tests import videos
from tests.command import vidpack as command
from tests.shots.made import barred, fixed, panning, recorded
from vidpack.dataset.scan.reader import Scan
from vidpack.dataset.scan.report import report_of
from vidpack.errors import UsageError
from vidpack.inspect.comparison import compare
from vidpack.inspect.kinds import open_target

CPU = {"device": "cpu", "workers": 1}
SMALL = {"seq": 8, "size": 16, "dtype": "uint8", **CPU}
EDIT, COPY = "train/edit.mp4", "val/copy.mp4"
ODD = "train/=<img src=x onerror=alert(1)>;\"&amp;'\n\udcff.mp4"
ODD_SHOWN = "train/=<img src=x onerror=alert(1)>;\"&amp;'\\n\\udcff.mp4"


def write(path, luma):
    frames = list((recorded(luma) - 16.0).clip(0).astype(np.uint8)[..., None].repeat(3, axis=3))
    return videos.write(path, frames, size=luma.shape[1:], options={"preset": "ultrafast"})


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """The edit has two moving shots and one brief one, between bars. The copy is its second."""
    raw = tmp_path_factory.mktemp("footage") / "raw"
    shots = [panning(1, 50, 1), panning(2, 100, 1), panning(3, 15, 1)]
    write(raw / EDIT, barred(np.concatenate(shots), rows=16))
    write(raw / COPY, shots[1][:, ::2, ::2])
    write(raw / "train/still.mp4", fixed(4, 30))
    os.rename(write(raw / "odd.mp4", panning(5, 30, 1)), raw / ODD)
    (raw / "train/broken.mp4").write_bytes(b"no video")
    vidpack.scan(raw, raw.with_suffix(".scan"), split="all", **CPU)
    return raw.parent


@pytest.fixture
def folder(scanned, tmp_path):
    """A copy, in which every file has a new time."""
    return shutil.copytree(scanned, tmp_path / "copy", copy_function=shutil.copyfile)


def spans(source, **options):
    batches = vidpack.clips(source, **options)
    return [(info.path, *info.frames[[0, -1]].tolist()) for each in batches for info in each.info]


def test_a_dataset_follows_its_scan(folder, caplog):
    raw, scan, out = folder / "raw", folder / "raw.scan", folder / "out.zarr"
    report = vidpack.convert(raw, out, shots=scan, split="all", sample="uniform", **SMALL)
    assert (report.videos_without_shots, report.videos_waiting) == (2, 0)
    assert "such as train/broken.mp4" in caplog.text
    kept = [(ODD, 1, 28), (EDIT, 3, 46), (EDIT, 56, 143)]
    assert spans(out) == kept

    write(raw / "train/new.mp4", panning(6, 30, 1))
    os.replace(write(folder / "other.mp4", panning(7, 40, 1)), raw / ODD)
    assert vidpack.convert(raw, out, **CPU).videos_waiting == 2
    assert spans(out) == kept
    assert "wait for a new vidpack scan" in caplog.text

    vidpack.scan(raw, scan, min_seconds=0.5, **CPU)
    vidpack.convert(raw, out, **CPU)
    assert sorted(spans(out)) == [
        (ODD, 2, 37),
        *kept[1:],
        (EDIT, 150, 164),
        ("train/new.mp4", 1, 28),
    ]


def test_a_video_waits_while_its_scan_has_yet_to_write_the_table(folder):
    raw, scan = folder / "raw", folder / "raw.scan"
    older = {name: (scan / name).read_bytes() for name in ("shots.csv", "summary.json")}
    write(raw / "train/new.mp4", panning(6, 30, 1))
    vidpack.scan(raw, scan, **CPU)
    for name, data in older.items():
        (scan / name).write_bytes(data)
    report = vidpack.convert(
        raw, folder / "out.zarr", shots=scan, split="all", dry_run=True, **SMALL
    )
    assert (report.videos_converted, report.videos_waiting) == (2, 1)


def test_a_scan_serves_a_folder_inside_it_and_a_cache(scanned, tmp_path):
    vidpack.cache(scanned / "raw/train", tmp_path / "c.frames", **CPU)
    options = {"shots": scanned / "raw.scan", "sample": "uniform", "include": "edit.mp4", **SMALL}
    for source in scanned / "raw/train", tmp_path / "c.frames":
        assert spans(source, **options) == [("edit.mp4", 3, 46), ("edit.mp4", 56, 143)]
        (batch,) = vidpack.clips(source, fit="stretch", **options)
        assert batch.clips[..., [0, -1], :].mean() > 80


def test_footage_in_two_scans_is_reported(scanned, tmp_path):
    train, val, rest = (tmp_path / name for name in ("train.scan", "val.scan", "rest.scan"))
    vidpack.scan(scanned / "raw/train", train, include="edit.mp4", **CPU)
    vidpack.scan(scanned / "raw/val", val, **CPU)
    vidpack.scan(scanned / "raw/train", rest, exclude=["edit.mp4", "broken.mp4"], **CPU)
    (found,) = compare(open_target(val), open_target(train))["footage"]
    assert (found["path"], found["other_path"]) == ("copy.mp4", "edit.mp4")
    times = [found[name] for name in ("start", "end", "other_start", "other_end")]
    assert times == pytest.approx([0, 4, 2, 6], abs=0.3)
    assert compare(open_target(val), open_target(rest))["ok"]

    run = command("inspect", val, "--against", train)
    assert run.returncode == 1
    assert "1 video with footage in both" in run.stdout
    vidpack.convert(scanned / "raw/val", tmp_path / "val.zarr", **SMALL)
    with pytest.raises(UsageError, match=r"compare a (scan with a dataset|dataset with a scan)"):
        compare(open_target(tmp_path / "val.zarr"), open_target(train))


def enlarged(scan, count, shots_each):
    """The scan and shots of many videos, each a repeat of the edit's first shot."""
    first, findings, measures = scan.shots()[EDIT][0], scan.findings(EDIT), scan.measures(EDIT)
    drops = "", "still", "", "short", "black"
    shots = [
        replace(first, start=2.0 * n, end=2.0 * n + 2, begins="cut", drop=drops[n % 5])
        for n in range(shots_each)
    ]
    large = copy.copy(scan)
    large.findings = lambda path: findings._replace(seconds=2.0 * shots_each)
    large.measures, large.ledger = lambda path: measures, SimpleNamespace(entries={})
    return large, {f"videos/{number:06}.mp4": shots for number in range(count)}


def test_the_report_of_100_000_shots_is_small_and_says_what_it_leaves_out(scanned):
    page = report_of(*enlarged(Scan.open(scanned / "raw.scan"), 2000, 50)).decode()
    assert len(page) < 5e6
    assert len(re.findall("<[a-z]", page)) < 25_000
    for text in "100,000 shots in 2,000 videos", "1,000 of 2,000 videos", "32 of 40,000 shots":
        assert text in page


# The page allows no script of its own, so this one looks at it from a frame around it.
PROBE = """<iframe src="report.html" width="1200" height="800" onload="
const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  names: all('#videos .video .name').map((each) => each.textContent),
  cards: all('.outcomes b').map((each) => each.textContent),
  pair: all('.copies figcaption').map((each) => each.innerText),
  failed: all('#failed .name').map((each) => each.textContent),
  thresholds: all('text.threshold').map((each) => each.textContent),
  timelines: all('.timeline').filter((each) => each.getBoundingClientRect().width > 300).length,
  drawn: [...new Set([...page.images].map((each) => each.naturalWidth > 0))],
  links: all('[src], [href]').map((each) => (each.getAttribute('src') ?? each.hash).slice(0, 1)),
  overflows: page.documentElement.scrollWidth > 1200,
})"></iframe>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_in_a_browser(scanned, tmp_path):
    shutil.copy(scanned / "raw.scan/report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    browser = ["chromium", *(f"--{flag}" for flag in flags.split())]
    browser += f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()
    dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["names"] == [ODD_SHOWN, EDIT, "train/still.mp4", COPY]
    assert seen["cards"] == ["3 shots", "0 shots", "1 shot", "1 shot", "1 shot"]
    assert [each.split()[:2] for each in seen["pair"]] == [[COPY, "0:00.0"], [EDIT, "0:02.0"]]
    assert (seen["failed"], seen["thresholds"]) == (["train/broken.mp4"], ["0.1", "1"])
    assert (seen["timelines"], seen["drawn"], seen["overflows"]) == (4, [True], False)
    assert set(seen["links"]) == {"d", "#"}
