"""Laying out pictures and their captions."""

import functools
import math
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

_PAPER, _BRIGHT, _DIM = (38, 40, 46), (240, 240, 240), (165, 170, 180)
_MARGIN, _GAP, _LINE = 12, 4, 18
_NARROWEST_CELL, _NARROWEST_CAPTION = 96, 224
_CLIPS_ACROSS = 4
_MOST_CHARACTERS = 200


class Strip(NamedTuple):
    """One clip. Its pictures are of one size, and each has a note."""

    title: str
    source: str
    pictures: list[Image.Image]
    notes: list[str]


def contact_sheet(strips: list[Strip], columns: int) -> Image.Image:
    """Each clip under its caption, in lines of `columns` frames."""
    count, (width, height) = len(strips[0].pictures), strips[0].pictures[0].size
    across, down = max(width, _NARROWEST_CELL) + _GAP, height + _LINE + _GAP
    room = max(min(columns, count) * across - _GAP, 2 * _NARROWEST_CAPTION)
    strip_height = _LINE + math.ceil(count / columns) * down + _GAP
    size = room + 2 * _MARGIN, len(strips) * strip_height + _MARGIN
    sheet = Image.new("RGB", size, _PAPER)
    for number, strip in enumerate(strips):
        top = _MARGIN + number * strip_height
        used = _write(sheet, _MARGIN, top, strip.title, _BRIGHT, room // 2) + _MARGIN
        _write(sheet, _MARGIN + used, top, strip.source, _DIM, room - used, keep_end=True)
        for place, (picture, note) in enumerate(zip(strip.pictures, strip.notes, strict=True)):
            x, y = _MARGIN + place % columns * across, top + _LINE + place // columns * down
            sheet.paste(picture, (x, y))
            _write(sheet, x, y + height + 2, note, _DIM, across - _GAP)
    return sheet


def animation(strips: list[Strip]) -> list[Image.Image]:
    """The clips side by side, one image for each step in time."""
    width, height = strips[0].pictures[0].size
    room, columns = max(width, _NARROWEST_CAPTION), min(len(strips), _CLIPS_ACROSS)
    across, down = room + _MARGIN, height + 3 * _LINE + _MARGIN
    size = _MARGIN + columns * across, _MARGIN + math.ceil(len(strips) / columns) * down
    corners = [
        (_MARGIN + place % columns * across, _MARGIN + place // columns * down)
        for place in range(len(strips))
    ]
    captions = Image.new("RGB", size, _PAPER)
    for strip, (x, y) in zip(strips, corners, strict=True):
        _write(captions, x, y, strip.title, _BRIGHT, room)
        _write(captions, x, y + _LINE, strip.source, _DIM, room, keep_end=True)
    images = [captions.copy() for _ in strips[0].pictures]
    for strip, (x, y) in zip(strips, corners, strict=True):
        for image, picture, note in zip(images, strip.pictures, strip.notes, strict=True):
            image.paste(picture, (x, y + 2 * _LINE))
            _write(image, x, y + 2 * _LINE + height + 2, note, _DIM, room)
    return images


def _write(
    image: Image.Image,
    x: int,
    y: int,
    text: str,
    colour: tuple[int, int, int],
    room: int,
    keep_end: bool = False,
) -> int:
    """Shortens `text` to `room` pixels, and returns the width that it took."""
    font, has_alphabets = _font()
    whole = text = "".join(
        each if each.isprintable() and (has_alphabets or each.isascii()) else ascii(each)[1:-1]
        for each in text
    )
    for length in range(min(len(whole), _MOST_CHARACTERS), 0, -1):
        if length < len(whole):
            text = f"...{whole[-length:]}" if keep_end else f"{whole[:length]}..."
        if font.getlength(text) <= room:
            break
    ImageDraw.Draw(image).text((x, y), text, colour, font)
    return math.ceil(font.getlength(text))


@functools.cache
def _font() -> tuple[ImageFont.FreeTypeFont | ImageFont.ImageFont, bool]:
    """The font, and whether it goes beyond ASCII, which Pillow's own does not."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 12), True
    except OSError:
        return ImageFont.load_default(13), False
