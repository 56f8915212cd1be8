"""vidpack presets"""

import textwrap

from vidpack_cli.flags import Json
from vidpack_cli.printing import show, show_json

EXAMPLES = """\
vidpack presets
vidpack convert videos/ --preset videomae
vidpack convert videos/ --preset r3d_18 --clips 1"""


def presets(
    json: Json = False,
) -> None:
    """List each model preset, as the options it stands for."""
    from vidpack.recipe.describe import as_flags
    from vidpack.recipe.presets import all_presets

    known = all_presets()
    if json:
        show_json({name: vars(preset) for name, preset in known.items()})
        return
    blocks = []
    for name, preset in known.items():
        status = "checked" if preset.checked else "not checked"
        lines = [f"{name} ({status} against the running library)", f"  {as_flags(preset.options)}"]
        for text in (f"Follows {preset.source}.", preset.note):
            lines += [f"  {line}" for line in textwrap.wrap(text, 98, break_on_hyphens=False)]
        blocks.append("\n".join(lines))
    show("\n\n".join(blocks))
