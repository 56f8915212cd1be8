"""Writes the results as JSON and as Markdown tables."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .contenders import VidpackRun
from .peers import PEERS
from .peers.recipe import CLIP_BYTES
from .results import PeerResult, RowResult
from .rows import ROWS

Results = Mapping[str, RowResult]
Cells = Sequence[object]


def save(folder: Path, machine: Mapping[str, Any], command: str, results: Results) -> None:
    rows = {name: dataclasses.asdict(result) for name, result in results.items()}
    record = {"command": command, "machine": machine, "rows": rows}
    for name, text in (
        ("results.json", json.dumps(record, indent=1)),
        ("results.md", markdown(machine, results)),
    ):
        unfinished = folder / f"{name}.part"
        unfinished.write_text(text + "\n")
        unfinished.replace(folder / name)


def markdown(machine: Mapping[str, Any], results: Results) -> str:
    hardware = [
        *machine["gpus"],
        f"{machine['cores']} cores of {machine['cpu']}",
        f"{machine['memory_bytes'] / 2**30:.0f} GiB",
    ]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    sections = [
        f"{'; '.join(hardware)}. {versions}.",
        _table(
            ("Work", "Videos", "Seconds", "vidpack", "Device", "Limited by", "Against", "Ratio"),
            [cells for name in results for cells in _speed_lines(name, results)],
        ),
        _table(
            (
                "Work",
                "Peer",
                "Processes x threads",
                "Trial, videos/s without start-up",
                "Full run, videos/s",
                "Clips (worst mean, 99th percentile, in levels)",
            ),
            [
                _peer_line(name, result, peer)
                for name, result in results.items()
                for peer in result.peers
            ],
        ),
        _table(
            ("Work", "Input", "Peak host memory (PSS)", "Peak GPU memory"),
            [cells for name, result in results.items() for cells in _memory_lines(name, result)],
        ),
        "\n".join(
            f"- {ROWS[name].title}: {_one_line(remark)}"
            for name, result in results.items()
            for remark in (*result.notes, *(f"FAILED: {error}" for error in result.errors))
        ),
    ]
    return "\n\n".join(filter(None, sections))


def _table(heads: Cells, lines: Sequence[Cells]) -> str:
    if not lines:
        return ""
    rule = ["---"] * len(heads)
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (heads, rule, *lines))


def _one_line(text: str) -> str:
    line = " ".join(text.replace("|", "/").split())
    return line if len(line) <= 300 else f"{line[:100]} ... {line[-200:]}"


def _speed_lines(name: str, results: Results) -> Iterator[Cells]:
    runs = results[name].vidpack
    for run in runs:
        options = f" (`{' '.join(run.options)}`)" if len(runs) > 1 else ""
        rate, against, ratio = _comparison(name, run, results)
        yield (
            ROWS[name].title + options,
            run.videos,
            f"{run.seconds:.1f}",
            rate,
            run.result["device"],
            run.result.get("limited_by", ""),
            against,
            ratio,
        )


def _clips_per_second(run: VidpackRun) -> float:
    return float(run.result["clips"] / run.seconds)


def _comparison(name: str, run: VidpackRun, results: Results) -> tuple[str, str, str]:
    """vidpack's rate, what it is compared with, and their ratio."""
    row, result = ROWS[name], results[name]
    if row.kind == "disk":
        ours = _clips_per_second(run) * CLIP_BYTES / 1e6
        if not result.disk:
            return f"{ours:.0f} MB/s", "", ""
        disk = result.disk.bytes_per_second / 1e6
        return f"{ours:.0f} MB/s", f"the disk, synced: {disk:.0f} MB/s", f"{ours / disk:.0%}"
    if row.kind == "long":
        ours = _clips_per_second(run)
        folder_runs = results.get(row.builds_on or "", RowResult()).vidpack
        alike = [_clips_per_second(other) for other in folder_runs if other.options == run.options]
        if not alike:
            return f"{ours:.0f} clips/s", "", ""
        short = alike[0]
        return f"{ours:.0f} clips/s", f"short videos: {short:.0f} clips/s", f"{ours / short:.0%}"
    rate = f"{run.videos / run.seconds:.1f} videos/s"
    timed = [(peer.seconds, name) for name, peer in result.peers.items() if peer.seconds]
    if not timed:
        return rate, "", ""
    seconds, best = min(timed)
    agreement = result.peers[best].agreement
    warning = " (clips differ)" if agreement and agreement.fault else ""
    against = f"{best}: {run.videos / seconds:.1f} videos/s{warning}"
    return rate, against, f"{seconds / run.seconds:.2f} x"


def _peer_line(name: str, result: RowResult, peer_name: str) -> Cells:
    peer = result.peers[peer_name]
    return (
        ROWS[name].title,
        peer_name,
        peer.workers or "",
        f"{peer.trial_videos_per_second:.1f}" if peer.trial_videos_per_second else "",
        f"{result.vidpack[0].videos / peer.seconds:.1f}" if peer.seconds else "",
        _verdict(peer, PEERS[peer_name].gate.block),
    )


def _verdict(peer: PeerResult, block: int) -> str:
    if peer.error or not peer.agreement:
        return f"FAILED: {_one_line(peer.error)}" if peer.error else "not checked"
    found = peer.agreement
    verdict = f"DIFFER: {found.fault}" if found.fault else "same"
    if found.mean is None:
        return verdict
    blocks = f", in {block} x {block} blocks" if block > 1 else ""
    return f"{verdict} ({found.mean:.2f}, {found.percentile_99:.1f}{blocks})"


def _memory_lines(name: str, result: RowResult) -> Iterator[Cells]:
    for peak in result.memory:
        smaller = None if peak is result.memory[0] else result.memory[0]
        yield (
            ROWS[name].title,
            peak.input,
            _gigabytes(peak.host_bytes, smaller.host_bytes if smaller else None),
            _gigabytes(peak.gpu_bytes, smaller.gpu_bytes if smaller else None),
        )


def _gigabytes(peak: int | None, before: int | None) -> str:
    if peak is None:
        return "not measured"
    return f"{peak / 1e9:.2f} GB" + (f" ({peak / before - 1:+.0%})" if before else "")
