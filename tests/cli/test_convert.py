"""What `vidpack convert` and `vidpack doctor` say, and how they end."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import vidpack
from tests import command, videos
from tests.cli.running import run
from tests.run.safety.conftest import decoded  # noqa: F401
from vidpack.recipe.options import flag
from vidpack.recipe.recipe import RECIPE_OPTIONS
from vidpack.run.options import RUN_OPTIONS
from vidpack_cli.main import make_app

pytestmark = pytest.mark.usefixtures("decoded")
SMALL = "--seq", 4, "--size", 16, "--device", "cpu"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos.write(tmp_path / "in/walk/long.mp4", 12)
    videos.write(tmp_path / "in/walk/short.mp4", 3)
    return tmp_path / "in"


def test_the_summary_says_what_was_made_and_where(folder, capsys):
    (folder / "empty.mp4").touch()
    result = run(capsys, "convert", "in/", *SMALL)
    assert result.code == 3
    assert result.lines[:3] == [
        "clips 4 of 3 x 4 x 16 x 16 float32, 49.2 kB (4 added)",
        "videos 2 converted (1 short and padded), 1 failed",
        "labels 1 class from folders",
    ]
    assert re.fullmatch(r"speed [\d.]+ s, [\d.]+ clips/s, limited by .+", result.lines[3])
    assert result.lines[4] == "device cpu"
    assert result.lines[5].startswith("recipe --seq 4 --sample window --size 16x16 --fit letterbox")
    assert result.lines[6:] == [f"dataset {folder}.zarr", "", "empty.mp4 failed: the file is empty"]
    assert "converting 3 videos: about 4 clips, 49.2 kB of" in result.err


def test_npy_has_its_own_default_name_and_skipping_is_counted(folder, capsys):
    result = run(capsys, "convert", "in", *SMALL, "--format", "npy", "--short", "skip", "--json")
    report = result.json()
    assert (report["output"], report["clips"], report["videos_skipped"]) == (f"{folder}-npy", 3, 1)
    assert "walk/short.mp4: skipped: shorter than a clip (3 frames)" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--seq", "0"], "--seq must be a whole number, 1 or more (cut and the loaders also"),
        (["--size", "224x"], "--size must be a side such as 224"),
        (["--fit", "zoom"], "--fit must be letterbox, crop or stretch"),
        (["--sequence", "4"], "No such option: --sequence"),
        (["--seq"], "requires an argument"),
        (["--device", "gpu"], "--device must be auto, cpu, cuda"),
        (["--part", "8/8"], "--part must be I/N with I from 0"),
        (["--min-age", "soon"], "--min-age must be a time such as"),
        (["--timeout", "0"], "--timeout must be a time above 0"),
        (["--format", "npy", "--compress", "zstd"], "--compress is for Zarr"),
        (["--device", "cpu", "--decoder", "nvdec"], "--decoder nvdec needs a GPU"),
        (["--seq", "64", "--size", "4096"], "the limit is 4 GiB"),
        (["--preset", "videomea"], "videomae"),
        (["--labels", "nowhere.csv"], "nowhere.csv does not exist"),
        (["-o", "s3://bucket/x.zarr"], "-o takes a folder"),
        (["-o", "."], "would hold INPUT itself"),
    ],
)
def test_a_wrong_option_gets_one_sentence_and_writes_nothing(folder, capsys, arguments, words):
    result = run(capsys, "convert", "in", *arguments)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert words in result.err
    assert os.listdir() == ["in"]


def test_without_a_gpu_auto_says_why_and_cuda_is_an_error(folder):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    refused = command.vidpack("convert", "in", "--device", "cuda", env=hidden)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "no GPU can be used" in refused.stderr
    done = command.vidpack("convert", "in", "--size", 16, "--json", env=hidden)
    assert command.report_of(done)["device"] == "cpu"
    assert done.stderr.count("running on the CPU: ") == 1


def test_awkward_names_are_converted_and_printed_as_text(folder, capsys):
    names = ["12:30.mp4", "concat:walk.mp4", "%d [red].mp4", "-x.mp4", "a\nb.mp4", "é 跑.MP4"]
    names.append(os.fsdecode(b"caf\xe9.mp4"))
    for name in names:
        shutil.copy(folder / "walk/short.mp4", folder / name)
    (folder / "\x1b[2J[bold].mp4").touch()
    result = run(capsys, "convert", "in", "-o", "in/out", *SMALL, "--exclude", "walk")
    dataset = vidpack.open("in/out")
    assert [dataset.info(row).path for row in range(len(dataset))] == sorted(names)
    assert "\x1b" not in result.out + result.err
    assert r"\x1b[2J[bold].mp4 failed" in result.err
    again = run(capsys, "convert", "in", "-o", "in/out", "--exclude", "walk", "--json").json()
    assert (again["videos_unchanged"], again["videos_converted"]) == (len(names), 0)


def test_strict_fails_a_damaged_video(folder, capsys):
    videos.cut(videos.write(folder / "cut.mkv", 60), 0.6)
    lenient = run(capsys, "convert", "in", *SMALL, "--json")
    assert (lenient.code, lenient.json()["videos_damaged"]) == (0, 1)
    assert "warning: cut.mkv: it is damaged (the file is cut short" in lenient.err
    strict = run(capsys, "convert", "in", *SMALL, "-o", "strict", "--strict", "--json")
    assert (strict.code, list(strict.json()["failures"])) == (3, ["cut.mkv"])


def test_a_dry_run_writes_nothing_and_foretells_the_real_one(folder, capsys):
    videos.write(folder / "vfr.mp4", 6, ticks=[0, 1, 2, 8, 9, 10])
    videos.write(folder / "hdr.mp4", 8, tags={"color_trc": 18})
    videos.write(folder / "fields.mp4", 8, params="interlaced=1")
    (folder / "text.mkv").write_text("no video")
    told = run(capsys, "convert", "in", *SMALL, "--dry-run")
    assert (told.code, os.listdir()) == (0, ["in"])
    assert {
        "vfr.mp4 variable frame rate",
        "hdr.mp4 HDR (HLG)",
        "fields.mp4 interlaced",
        "walk/short.mp4 shorter than a clip (3 frames)",
        "text.mkv failed: it is not a video in a supported container",
    } < set(told.lines)
    foretold = run(capsys, "convert", "in", *SMALL, "--dry-run", "--json").json()
    real = run(capsys, "convert", "in", *SMALL, "--json").json()
    assert (foretold["clips"], foretold["bytes_needed"]) == (real["clips"], real["bytes"])


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ([], {"converted": 3, "damaged": 1, "padded": 1, "skipped": 0, "failed": 0}),
        (["--strict"], {"converted": 2, "damaged": 0, "padded": 1, "skipped": 0, "failed": 1}),
        (["--short=skip"], {"converted": 2, "damaged": 1, "padded": 0, "skipped": 1, "failed": 0}),
    ],
)
def test_a_dry_run_counts_videos_as_the_real_one_does(folder, capsys, arguments, counts):
    videos.cut(videos.write(folder / "cut.mkv", 60), 0.6)
    for way in (["--dry-run"], []):
        report = run(capsys, "convert", "in", *SMALL, *arguments, *way, "--json").json()
        assert {name: report[f"videos_{name}"] for name in counts} == counts


def test_a_dry_run_tells_a_short_segment_from_a_short_video(folder):
    Path("labels.csv").write_text("path,start,end\nwalk/long.mp4,0,0.08\n")
    report = vidpack.convert("in", labels="labels.csv", seq=4, dry_run=True)
    assert report.oddities == {"walk/long.mp4": ["a segment is shorter than a clip"]}


def test_a_dry_run_warns_of_a_place_that_cannot_be_written(folder, capsys, monkeypatch):
    assert "would fail" not in run(capsys, "convert", "in", "--dry-run").err
    result = run(capsys, "convert", "in", "-o", "in/walk/long.mp4/out", "--dry-run")
    assert "long.mp4 is not a folder" in result.err
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert f"{Path.cwd()} is not writable" in run(capsys, "convert", "in", "--dry-run").err


def test_a_dry_run_warns_of_a_missing_gpu_only_if_one_is_demanded(folder, capsys, monkeypatch):
    monkeypatch.setattr("vidpack.run.space.gpu_obstacle", lambda: "it is away")
    assert "it is away" in run(capsys, "convert", "in", "--dry-run", "--device", "cuda").err
    assert "it is away" not in run(capsys, "convert", "in", "--dry-run").err


def test_a_dry_run_finds_hdr_that_only_the_frames_state(tmp_path):
    path = videos.write(tmp_path / "a.mp4", 16, "libx265", params="transfer=bt709:atc-sei=18")
    assert vidpack.convert(path, tmp_path / "out", dry_run=True).oddities == {
        "a.mp4": ["HDR (HLG)"]
    }


def test_skipping_every_video_is_a_warning_even_when_quiet(folder, capsys):
    result = run(capsys, "convert", "in", *SMALL, "--stride", 100, "--short", "skip", "--quiet")
    assert (result.code, result.err.count("try --short pad")) == (0, 1)


def test_an_error_from_a_remembered_file_says_that_it_was_remembered(folder, capsys):
    Path("classes.txt").write_text("walk\n")
    assert run(capsys, "convert", "in", *SMALL, "--classes", "classes.txt").code == 0
    shutil.copytree("in/walk", "in/run")
    assert "remembers" not in run(capsys, "convert", "in", "--classes", "classes.txt").err
    assert f"remembers --classes {Path.cwd()}/classes.txt)" in run(capsys, "convert", "in").err


def test_an_empty_input_is_not_taken_for_the_current_folder(folder, capsys):
    result = run(capsys, "convert", "", *SMALL)
    assert (result.code, os.listdir()) == (2, ["in"])
    assert "INPUT is an empty name" in result.err
    with pytest.raises(vidpack.UsageError, match="INPUT is an empty name"):
        vidpack.clips("")


@pytest.mark.parametrize(
    "arguments",
    [
        ("convert", "in", "-o", ""),
        ("inspect", ""),
        ("export", "", "-o", "a.bin"),
        ("merge", "part", "-o", ""),
    ],
)
def test_no_other_empty_path_is_either(folder, capsys, arguments):
    result = run(capsys, *arguments)
    assert (result.code, os.listdir()) == (2, ["in"])
    assert "is an empty name" in result.err


@pytest.mark.parametrize("given", [None, 3, b"in", "in\0"])
def test_what_is_not_a_path_is_a_usage_error(given):
    for function in (vidpack.convert, vidpack.open, vidpack.clips):
        with pytest.raises(vidpack.UsageError, match="path"):
            function(given)


def test_a_tilde_that_no_shell_expanded_means_home(folder, capsys, monkeypatch):
    home = Path.cwd()
    monkeypatch.setenv("HOME", str(home))
    Path("labels.csv").write_text("path,label\nwalk/long.mp4,b\n")
    Path("classes.txt").write_text("a\nb\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    labels = "--labels=~/labels.csv", "--classes=~/classes.txt"
    for arguments in [
        ("convert", "~/in", "--output=~/part", "--part=0/1", *labels, *SMALL),
        ("merge", "~/part", "--output=~/whole"),
        ("inspect", "~/whole", "--preview=~/sheet.png"),
        ("export", "~/whole", "--output=~/input.bin"),
    ]:
        assert run(capsys, *arguments).code == 0
    assert vidpack.open("~/whole")[0][1] == 1
    assert os.listdir() == []
    assert {"sheet.png", "input.bin"} <= set(os.listdir(home))


def test_a_run_that_cannot_fit_stops_at_the_start(folder, capsys, monkeypatch):
    usage = shutil.disk_usage(folder)._replace(free=20_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    result = run(capsys, "convert", "in", *SMALL)
    assert (result.code, os.listdir()) == (1, ["in"])
    assert "need about 49.2 kB and the disk has 20 kB free: shrink them with --dtype" in result.err
    assert run(capsys, "convert", "in", *SMALL, "--dtype", "uint8").code == 0


def test_unmatched_label_rows_are_counted_and_can_be_listed(folder, capsys):
    Path("labels.csv").write_text("path,label\nwalk/long.mp4,a\nlost.mp4,b\n")
    lines = run(capsys, "convert", "in", "--labels", "labels.csv", "--dry-run").lines
    counts = "1 listed but missing, 1 present but unlisted"
    assert f"labels 2 classes from the table file; {counts}" in lines
    assert lines[-2:] == ["lost.mp4 listed, but missing", "walk/short.mp4 present, but not listed"]


@pytest.mark.parametrize(("words", "rows"), [(("convert", *SMALL), 4), (("scan", *SMALL[-2:]), 2)])
def test_a_terminal_gets_a_bar_and_stdout_only_the_result(folder, words, rows):
    screen, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "24"], stdin=terminal, check=True)
    arguments = [sys.executable, "-m", "vidpack_cli", *map(str, words), "in", "--json"]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert json.loads(done.stdout)["clips"] == rows
    assert re.search(r"%\|.*\| \d/2 videos \[.*<.* videos/s", os.read(screen, 2**16).decode())


def test_help_is_grouped_has_examples_and_loads_no_heavy_library():
    done = command.vidpack("convert", "--help", env={"PYTHONPROFILEIMPORTTIME": 1, "COLUMNS": 200})
    for words in ("Which frames", "Which pixels", "Reruns", "vidpack convert videos/ --seq 16"):
        assert words in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"av", "zarr", "cupy", "torch", "ray", "PIL"}


@pytest.mark.parametrize("option", ["-h", "--help", "--help-all"])
@pytest.mark.parametrize("name", typer.main.get_command(make_app()).commands)
def test_help_names_every_flag_in_plain_words(capsys, name, option):
    result = run(capsys, name, option)
    text = " ".join(result.lines)
    assert (result.code, result.err) == (0, "")
    assert "--json Print the result" in text
    assert not re.search(r"[<{]\w+[>}]|None|\0", text)
    for each in typer.main.get_command(make_app()).commands[name].params:
        assert (each.opts[-1] if each.opts[0][0] == "-" else each.metavar) in text


def test_help_starts_with_the_common_options_and_shows_choices(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, full = (run(capsys, "convert", option).out for option in ("--help", "--help-all"))
    common, others = short.split("Other options, which --help-all describes")
    assert len(short.splitlines()) < 90
    assert "--fit letterbox|crop|stretch" in common
    assert "--seq T Frames in a clip. Default: 16." in " ".join(common.split())
    assert "--interp bilinear|bicubic|lanczos|nearest" in others
    assert max(map(len, others.splitlines())) <= 80
    assert [word for word in ("native", "33,81", "--max-pixels") if word in full] == []
    assert ("Resampling filter" in short, "Resampling filter" in full) == (False, True)


def test_the_manual_covers_every_option():
    manual = (Path(__file__).parents[2] / "docs/options.md").read_text()
    flags = map(flag, RECIPE_OPTIONS | RUN_OPTIONS)
    assert [each for each in flags if not re.search(f"`{each}[ `]", manual)] == []


def test_doctor_tests_every_way_that_it_finds(device):
    env = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    facts = command.report_of(command.vidpack("doctor", "--json", env=env))
    assert set(facts["self_test"].values()) == {"ok"}
    assert ("cuda:0" in facts["self_test"]) == (not facts["gpu_obstacle"]) == (device == "cuda")
