"""The commands that decode nothing of the user's: inspect, export, merge, presets and doctor."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from vidpack.paths import user_path, user_path_or_url
from vidpack.recipe.describe import as_flags, counted, size_in_words
from vidpack_cli.flags import Json, output_flag, switch
from vidpack_cli.printing import as_json, printable, say, show, table


def inspect(
    path: str = typer.Argument(metavar="PATH", help="What a run wrote, or one .npy shard."),
    videos: bool = switch("--videos", "List each video with its status and reason."),
    clip: int | None = typer.Option(
        None,
        metavar="ROW",
        help="Show where one clip came from. --stats and --preview then use only it.",
    ),
    stats: bool = switch("--stats", "Show each channel's mean, std, range and NaN or inf count."),
    verify: bool = switch("--verify", "Check every row, and exit with 1 on a fault."),
    preview: str | None = typer.Option(
        None, metavar="FILE", help="Draw the tensors as a contact sheet (.png) or animation (.gif)."
    ),
    against: str | None = typer.Option(
        None,
        metavar="OTHER",
        help="Look for videos that are in OTHER too, and for class ids or recipes that "
        "disagree; in two scans, for shared footage. Exit with 1 if there are any, or if a video "
        "can't be compared.",
    ),
    json: Json = False,
) -> None:
    """Summarize, check or preview a dataset, cache, scan or cut videos."""
    from vidpack.inspect.kinds import open_target
    from vidpack.inspect.summary import inspect_target
    from vidpack_cli.inspect_text import as_text

    picture = None if preview is None else user_path(preview, "--preview")
    theirs = None if against is None else user_path_or_url(against, "--against")
    target = open_target(user_path_or_url(path, "PATH"))
    other = open_target(theirs) if theirs else None
    facts = inspect_target(
        target, videos=videos, clip=clip, stats=stats, verify=verify, preview=picture, against=other
    )
    show(as_json(facts) if json else as_text(target, facts))
    has_faults = verify and not facts["verify"]["ok"]
    if has_faults and (stats or preview or other or clip is not None):
        say("Because of the faults, any --clip, --stats, --preview and --against was skipped.")
    if has_faults or (other and not facts["against"]["ok"]):
        raise typer.Exit(1)


def export(
    dataset: str = typer.Argument(metavar="DATASET", help="A dataset's folder."),
    out: str = output_flag(..., "FILE", "A .bin (raw, for trtexec) or a .npy file."),
    rows: str = typer.Option(":", metavar="A:B", help="From A to just before B; all if left out."),
    raw: bool = switch("--raw", "Leave a uint8 dataset's values unnormalized."),
    json: Json = False,
) -> None:
    """Write clips as one linear, C-ordered input buffer."""
    from vidpack.inspect.export import export_rows

    done = export_rows(user_path_or_url(dataset, "DATASET"), rows, user_path(out, "-o"), raw=raw)
    shape, dtype = "x".join(map(str, done["shape"])), done["dtype"]
    lines = [
        ("file", f"{done['file']} ({size_in_words(done['bytes'])})"),
        ("rows", "{}:{}".format(*done["rows"])),
        ("shape", f"{shape} (N{done['layout'].upper()}), {dtype}"),
        ("trtexec", done["trtexec"] or "reads raw buffers only: export to a .bin file"),
    ]
    if done["trtexec_11"] != done["trtexec"]:
        lines.append(("", f"or, from TensorRT 11 on, for a model whose input is {dtype}:"))
        lines.append(("trtexec 11", done["trtexec_11"]))
    if done["trtexec"]:
        lines.append(("", 'put your model\'s input name in place of "input:"'))
    show(as_json(done) if json else table(lines))


def merge(
    parts: Annotated[list[str], typer.Argument(metavar="PART...", help="Every output of --part.")],
    output: str = output_flag(..., "OUT", "The dataset."),
    overwrite: bool = switch("--overwrite", "Replace OUT if it is a dataset already."),
    json: Json = False,
) -> None:
    """Join the outputs of runs with --part into one."""
    from vidpack.dataset.formats import open_store
    from vidpack.run.merge import merge_parts

    merged = merge_parts(parts, output, overwrite=overwrite)
    noun = open_store(Path(merged.output)).header.recipe.row_name
    amounts = f"{counted(merged.clips, noun)} of {counted(merged.videos, 'video')}"
    text = f"merged {counted(len(parts), 'part')} into {printable(merged.output)}: {amounts}"
    show(as_json(merged._asdict()) if json else text)


def presets(
    only: str | None = typer.Argument(
        None, metavar="NAME", help="Only this preset, or this Hugging Face config."
    ),
    json: Json = False,
) -> None:
    """List each model preset, as the options it stands for."""
    from vidpack.recipe.presets import all_presets, find_preset

    known = all_presets() if only is None else dict([find_preset(only)])
    blocks = []
    for name, preset in known.items():
        status = "checked" if preset.checked else "not checked"
        title = f"{printable(name)} ({status} against the running library)"
        lines = [title, as_flags(preset.options)]
        for text in (f"Follows {preset.source}.", preset.note):
            lines += textwrap.wrap(text, 98, break_on_hyphens=False)
        blocks.append("\n  ".join(lines))
    facts = {name: vars(preset) for name, preset in known.items()}
    show(as_json(facts) if json else "\n\n".join(blocks))


def doctor(json: Json = False) -> None:
    """Show the GPUs and library versions, and run a self-test."""
    from vidpack.inspect.doctor import examine

    facts = examine()
    lines = [*facts["versions"].items(), ("cores", str(facts["workers"]))]
    for gpu in facts["gpus"]:
        memory = f"{size_in_words(gpu['free_bytes'])} of {size_in_words(gpu['total_bytes'])} free"
        nvdec = f"{gpu['nvdec_engines']} NVDEC for {', '.join(gpu['nvdec_codecs']) or 'no codec'}"
        lines.append((f"GPU {gpu['number']}", f"{gpu['name']}, {memory}, {nvdec}"))
        if gpu["nvdec_obstacle"]:
            lines.append(("", gpu["nvdec_obstacle"]))
    if facts["gpu_obstacle"]:
        lines.append(("GPU", f"can't be used: {facts['gpu_obstacle']}"))
    lines += [("self-test", f"{way}: {verdict}") for way, verdict in facts["self_test"].items()]
    show(as_json(facts) if json else table(lines))
    if set(facts["self_test"].values()) != {"ok"}:
        raise typer.Exit(1)
