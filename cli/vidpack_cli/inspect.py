"""vidpack inspect"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from vidpack.paths import user_path
from vidpack_cli.flags import Json, switch
from vidpack_cli.printing import say, show, show_json

EXAMPLES = """\
vidpack inspect clips.zarr
vidpack inspect clips.zarr --preview sheet.png
vidpack inspect clips.zarr --clip 12 --preview clip.gif
vidpack inspect clips-npy/clips-00000.npy --stats --verify"""


def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A dataset's folder, or one .npy shard.")
    ],
    videos: Annotated[
        bool, switch("--videos", help="List each video with its status and reason.")
    ] = False,
    clip: Annotated[
        int | None,
        typer.Option(
            metavar="ROW", help="Say where one clip came from; --stats and --preview keep to it."
        ),
    ] = None,
    stats: Annotated[
        bool, switch("--stats", help="Each channel's mean, std, range and non-finite count.")
    ] = False,
    verify: Annotated[
        bool, switch("--verify", help="Check every row; exit with 1 on a fault.")
    ] = False,
    preview: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Draw the tensors as a contact sheet (.png) or animation (.gif)."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Summarize, check or look at a dataset, or one .npy shard."""
    from vidpack.store.inspection import inspect_path
    from vidpack_cli.inspect_text import as_text

    subject = user_path(path, "PATH")
    picture = None if preview is None else user_path(preview, "--preview")
    facts = inspect_path(
        subject, _progress, videos=videos, clip=clip, stats=stats, verify=verify, preview=picture
    )
    if json:
        show_json(facts)
    else:
        show(as_text(facts))
    if verify and not facts["verify"]["ok"]:
        if stats or preview or clip is not None:
            say("Because of the faults, --clip, --stats and --preview were skipped.")
        raise typer.Exit(1)


@contextlib.contextmanager
def _progress(task: str, rows: int) -> Iterator[Callable[[int], None]]:
    from tqdm import tqdm

    with tqdm(desc=task, total=rows, unit="row", disable=None, leave=False, delay=1) as bar:

        def advance(count: int) -> None:
            bar.update(count)

        yield advance
