"""The style of all figures, and their encoding as PNG and PDF."""

import io
import zlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from matplotlib import colormaps, style
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

COLUMN_WIDTH_INCHES, PAGE_WIDTH_INCHES = 3.48, 7.13  # just within those of IEEEtran
_STYLE = {
    # Both ship with Matplotlib. STIX matches Times, and is embedded several times as fast.
    'font.family': ['STIXGeneral', 'DejaVu Sans'],
    'font.size': 9,
    'legend.fontsize': 8,
    'lines.linewidth': 1.2,
    'lines.markersize': 3.5,
    'axes.spines.top': False,
    'axes.spines.right': False,
    'pdf.fonttype': 42,  # TrueType; IEEE refuses the default, Type 3
    'pdf.compression': 1,
    'text.parse_math': False,  # a name may contain dollar signs
}
# The first seven are those of Okabe and Ito, which remain distinct with colour vision deficiency.
_COLORS = dict(
    clean='#000000', auto='#d55e00', rank='#0072b2', pgd='#009e73', noise='#56b4e9', fgsm='#e69f00',
    naa='#cc79a7', scatterer='#6a3d9a', rap='#8c510a', cw='#999933', apgd='#882255',
    square='#777777',
)  # fmt: skip
_OTHER_COLORS = [to_hex(colormaps['tab20b'](index)) for index in range(20)]


class Plot(NamedTuple):
    """A rendered figure. ``files`` maps file suffixes to their content."""

    name: str
    title: str
    files: dict[str, bytes]


def use_report_style() -> AbstractContextManager:
    """Return a context in which figures have the report's style, whatever the user's settings."""
    return style.context(['default', _STYLE])


def assign_colors(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct colour for each attack or corruption, while there are enough.

    A colour depends only on the name, unless two uncommon names of one report would share it.
    """
    colors, available = dict(_COLORS), list(_OTHER_COLORS)
    for name in sorted(set(names) - set(colors)):
        start = zlib.crc32(name.encode(errors='replace')) % len(_OTHER_COLORS)
        available = available or list(_OTHER_COLORS)
        colors[name] = next(c for c in (_OTHER_COLORS * 2)[start:] if c in available)
        available.remove(colors[name])
    return colors


def render_figure(name: str, title: str, figure: Figure, dpi: int = 300) -> Plot:
    """Encode ``figure``. The same figure always gives the same bytes."""
    figure.savefig(png := io.BytesIO(), format='png', dpi=dpi, pil_kwargs=dict(compress_level=1))
    figure.set_layout_engine('none')  # the second format reuses the layout
    figure.savefig(pdf := io.BytesIO(), format='pdf', metadata=dict(CreationDate=None))
    return Plot(name, title, dict(png=png.getvalue(), pdf=pdf.getvalue()))
