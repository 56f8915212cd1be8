#!/bin/sh
# Sets vidpack up, converts a folder of videos (or generated ones), and shows the result.
# Usage: sh examples/quickstart.sh [VIDEOS]
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/examples/environment.sh"
use_environment

mkdir -p quickstart
videos=${1:-quickstart/samples}
[ $# -gt 0 ] || [ -d "$videos" ] || python -m vidpack.samples "$videos" --per-class 2
dataset=quickstart/$(basename -- "$(realpath -- "$videos")").zarr

# Exit code 3 says that some videos failed; the rest are there to be shown.
vidpack convert --seq 16 --size 224 -o "$dataset" -- "$videos" || [ $? -eq 3 ]
echo
vidpack inspect "$dataset" --preview quickstart/preview.png
echo
echo "To use vidpack in this shell: . $venv/bin/activate"
