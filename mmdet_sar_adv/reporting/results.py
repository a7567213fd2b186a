"""The stored results of a benchmark or a comparison."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from ..errors import InputError
from ..files import write_json
from .objects import ObjectTable
from .outputs import write_outputs

FORMAT = 1
NON_ADAPTIVE_SUFFIX = '-unaware'
NO_ATTACK = 'none'  # as an argument, no attack rows; in a corruption row, the value of ``attack``
_CURVES_PATH, _EXAMPLES_PATH = 'curves.json', 'work/examples.json'
_GALLERY_PATH, _OBJECTS_PATH = 'work/gallery.json', 'objects.npz'
_FORMAT_ERRORS = (
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    BadZipFile,
    EOFError,
    zlib.error,
)


def is_inconclusive(content: Mapping) -> bool:
    """Return whether a row of results.json or comparison.json had an invalid gradient."""
    return any(row.get('dead_gradients') for row in content['rows'])


def has_lp_budget(threat: Mapping) -> bool:
    """Return whether ``eps`` of a row's ``threat`` bounds a norm of the perturbation."""
    is_unbounded = 'min_psnr' in threat and (threat['eps'], threat['norm']) == (255, 'linf')
    return threat['norm'] != 'scatterer' and not is_unbounded


def get_row_key(row: Mapping) -> tuple[str, float]:
    """Return the attack and eps of a row, or its corruption and severity."""
    if 'corruption' in row:
        return row['corruption'], row['severity']
    return row['attack'], row['eps']


def get_row_id(row: Mapping) -> str:
    """Return, for example, ``clean``, ``pgd_eps4`` or ``blur_severity3``, as under ``work/``."""
    name, strength = get_row_key(row)
    if 'corruption' in row:
        return f'{name}_severity{strength}'
    return f'{name}_eps{strength:g}' if 'threat' in row else name


def format_condition(row: Mapping) -> str:
    """Return, for example, ``pgd at eps 4`` or ``blur at severity 3``."""
    name, strength = get_row_key(row)
    return f'{name} at {"severity" if "corruption" in row else "eps"} {strength:g}'


def split_rows(content: Mapping) -> tuple[list[dict], list[dict]]:
    """Return the clean and attack rows, and the corruption rows."""
    rows = content['rows']
    return [r for r in rows if 'corruption' not in r], [r for r in rows if 'corruption' in r]


def describe_invalid_gradients(image_count: int) -> str:
    """Return the cause and the remedy of an inconclusive result."""
    return (
        f'zero or NaN gradient on {image_count} image(s), which is no evidence of robustness. '
        'Look for torch.no_grad(), detach() or rounding between the input and the head, or use '
        '--attack square, which needs no gradient'
    )


@contextmanager
def translate_format_errors(path: Path) -> Iterator[None]:
    """Raise ``InputError`` naming ``path`` for missing keys and wrong types in its content."""
    try:
        yield
    except InputError:
        raise
    except _FORMAT_ERRORS as error:
        raise InputError(f'{path}: damaged, or not written by mmdet_sar_adv ({error!r})') from error


class ExampleImage(NamedTuple):
    """One image under several conditions. ``panels`` maps captions to base64 JPEG files."""

    name: str
    outcome: str
    panels: dict[str, str]


def _get_stored_id(row: Mapping) -> list:
    corruption = get_row_key(row) if 'corruption' in row else ()
    return [row.get('detector'), row['attack'], row['eps'], *corruption]


def _write_examples(path: Path, row: Mapping, examples: Sequence[ExampleImage]) -> None:
    if examples:
        images = [dict(name=n, outcome=o, panels=panels) for n, o, panels in examples]
        write_json(path, dict(row=_get_stored_id(row), images=images))


def _read_examples(path: Path, row_id: list) -> list[ExampleImage]:
    """Return no images if the file is absent, or an earlier run wrote it for another row."""
    if not path.is_file():
        return []
    with translate_format_errors(path):
        examples = json.loads(path.read_bytes())
        images = examples['images'] if examples['row'] == row_id else []
        return [ExampleImage(i['name'], i['outcome'], i['panels']) for i in images]


@dataclass
class StoredResults:
    """Everything that a report is built from.

    Attributes:
        content: The content of results.json or comparison.json.
        curves: The entries of curves.json.
        examples: Example images of the headline row.
        gallery: Example images under the corruptions.
        objects: The outcome of each object. Comparisons and earlier releases have none.
    """

    content: dict
    curves: Sequence[dict] = ()
    examples: Sequence[ExampleImage] = ()
    gallery: Sequence[ExampleImage] = ()
    objects: ObjectTable | None = None

    def __repr__(self) -> str:
        row_count, image_count = len(self.content['rows']), self.content['image_count']
        return f'StoredResults({self.stem!r}, rows={row_count}, images={image_count})'

    @property
    def stem(self) -> str:
        """The stem of the output files: ``'comparison'`` or ``'results'``."""
        return 'comparison' if 'ranking' in self.content else 'results'

    @property
    def headline(self) -> dict:
        """The row that the summary reports; in a comparison, that of the best detector.

        A comparison without attacks has no such row, and gives a clean one.
        """
        if 'ranking' in self.content:
            return (self.content['ranking'] or self.content['rows'])[0]
        return self.content['rows'][self.content.get('headline', -1)]

    def get_curves(self, row: Mapping) -> dict | None:
        """Return the entry of curves.json for ``row``, if there is one."""
        return next((c for c in self.curves if _get_stored_id(c) == _get_stored_id(row)), None)

    def get_sweep(self, row: Mapping) -> list[dict]:
        """Return the rates of ``row`` at each score threshold; none if they were not stored."""
        columns = (self.get_curves(row) or {}).get('sweep', {})
        lines = zip(*columns.values(), strict=True)
        return [dict(zip(columns, line, strict=True)) for line in lines]

    def _get_objects_key(self) -> list:
        """Identify the rows, since an earlier release rewrites results.json but not objects.npz."""
        rows = list(map(_get_stored_id, self.content['rows']))
        return [self.content['hashes'], self.content['counting'], rows]

    def save(self, directory: Path) -> None:
        """Write the files that :meth:`load` reads."""
        if self.objects:
            write_outputs(directory, {_OBJECTS_PATH: self.objects.to_npz(self._get_objects_key())})
        write_json(directory / _CURVES_PATH, self.curves)
        _write_examples(directory / _EXAMPLES_PATH, self.headline, self.examples)
        _write_examples(directory / _GALLERY_PATH, self.content['rows'][-1], self.gallery)
        write_json(directory / f'{self.stem}.json', self.content)  # last: it marks completion

    @classmethod
    def load(cls, directory: Path, stem: str = 'results') -> 'StoredResults':
        """Read ``directory/<stem>.json``, with the curves and examples that belong to it.

        Raises:
            InputError: A file is missing, damaged or of a newer format.
        """
        if not (path := directory / f'{stem}.json').is_file():
            names = sorted({each.parent.name for each in directory.glob('*/curves.json')})
            hint = f'. Name one of its subdirectories: {", ".join(names)}' * bool(names)
            raise InputError(
                f'{directory} holds no {path.name}: it is not a finished benchmark{hint}'
            )
        with translate_format_errors(path):
            content = json.loads(path.read_bytes())
            if content['format'] > FORMAT:
                raise InputError(f'{path} has format {content["format"]}: upgrade mmdet_sar_adv')
            results = cls({'checks': [], 'counting': dict(score=0.5, iou=0.5)} | content)
            headline_id, last_id = map(_get_stored_id, (results.headline, content['rows'][-1]))
            data_hash = None if 'ranking' in content else content['hashes']['data']
        if (path := directory / _CURVES_PATH).is_file():
            with translate_format_errors(path):
                curves = json.loads(path.read_bytes())
                results.curves = [entry for entry in curves if entry.get('data') == data_hash]
        if stem == 'results' and (path := directory / _OBJECTS_PATH).is_file():
            with translate_format_errors(path):
                results.objects = ObjectTable.read_npz(path, results._get_objects_key())
        results.examples = _read_examples(directory / _EXAMPLES_PATH, headline_id)
        results.gallery = _read_examples(directory / _GALLERY_PATH, last_id)
        return results
