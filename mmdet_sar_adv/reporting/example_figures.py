"""The example images of a report as figures for a paper."""

import base64
import io
import math
import textwrap

from matplotlib.figure import Figure
from PIL import Image

from ..errors import InputError
from .figures import PAGE_WIDTH_INCHES, Plot, render_figure, use_report_style
from .results import ExampleImage, StoredResults

_COLUMN_COUNT, _GAP_INCHES, _CAPTION_CHARACTERS, _LINE_INCHES, _DPI = 3, 0.05, 42, 0.13, 240


def _plot_example(name: str, example: ExampleImage) -> Plot:
    """Lay out the panels by hand, since a layout engine would take longer than the drawing."""
    try:
        files = map(base64.b64decode, example.panels.values())
        images = [Image.open(io.BytesIO(data)).convert('RGB') for data in files]
    except (OSError, ValueError) as error:
        raise InputError(
            f'The example image {example.name!r} in work/ or report.html is damaged. Repeat the '
            'benchmark command, which renders it again'
        ) from error
    captions = [textwrap.wrap(caption, _CAPTION_CHARACTERS) for caption in example.panels]
    width = (PAGE_WIDTH_INCHES + _GAP_INCHES) / _COLUMN_COUNT - _GAP_INCHES
    height = width * min(images[0].height / images[0].width, 1.5)
    row_height = height + _LINE_INCHES * max(map(len, captions)) + 2 * _GAP_INCHES
    total_height = row_height * math.ceil(len(images) / _COLUMN_COUNT)
    figure = Figure((PAGE_WIDTH_INCHES, total_height))
    for index, (image, lines) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(index, _COLUMN_COUNT)
        left, bottom = column * (width + _GAP_INCHES), total_height - row * row_height - height
        axes = figure.add_axes((
            left / PAGE_WIDTH_INCHES, bottom / total_height,
            width / PAGE_WIDTH_INCHES, height / total_height,
        ))  # fmt: skip
        axes.set_axis_off()
        axes.imshow(image, interpolation='none')  # a PDF then holds the pixels as they are
        position = left + width / 2, bottom - _GAP_INCHES
        options: dict = dict(ha='center', va='top', size=8, transform=figure.dpi_scale_trans)
        figure.text(*position, '\n'.join(lines), **options)
    return render_figure(name, f'{example.name}: {example.outcome}', figure, _DPI)


def plot_examples(results: StoredResults) -> list[Plot]:
    """Render each of the worst images, and the gallery of corruptions, as one figure."""
    examples = {f'example-{number}': each for number, each in enumerate(results.examples, 1)}
    examples |= zip(['example-corruptions'], results.gallery, strict=False)
    with use_report_style():
        return [_plot_example(name, example) for name, example in examples.items()]
