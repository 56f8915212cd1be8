"""Video file names as they appear inside label files."""

import re

_SUFFIXES = (
    "mp4|m4v|mov|qt|avi|mkv|webm|flv|f4v|wmv|asf|mpg|mpeg|m2v|ts|mts|m2ts|vob|ogv|ogg|3gp|3g2|mxf"
    "|gif|y4m|ivf|dv|rm|rmvb|h264|264|h265|265|hevc|mjpeg|mjpg"
)
# The end of a video's name: its extension, then a separator or the end of the line.
VIDEO_SUFFIX = re.compile(rf"\.(?:{_SUFFIXES})(?=[\s,;|\"]|$)", re.IGNORECASE)

_FINAL_SUFFIX = re.compile(rf"\.(?:{_SUFFIXES})\Z", re.IGNORECASE)


def without_video_suffix(name: str) -> str:
    """Leaves other dots alone: "take.2" is a name without an extension."""
    return _FINAL_SUFFIX.sub("", name)
