"""Writes the report files."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from lxml import html

from ..files import lock_directory, write_json
from ..metrics import get_task
from .corruptions import describe_corruptions
from .example_figures import plot_examples
from .geojson import format_geojson
from .latex import format_latex
from .object_files import describe_rows, format_images_csv, format_objects_csv
from .outputs import remove_stale_outputs, write_outputs
from .plots import plot_results
from .requirements import (
    Requirements,
    evaluate_requirements,
    parse_requirements,
    validate_requirements,
)
from .results import (
    ExampleImage,
    StoredResults,
    split_rows,
    translate_format_errors,
)
from .sections import build_tables
from .summary import format_summary
from .tables import escape_markdown, format_csv
from .threats import format_threat_model
from .verdict import build_verdict

OUTPUT_NAMES = ('results.csv', 'results.md', 'results.tex', 'report.html', 'curves.json', 'plots')
_BOX_TYPE_DESCRIPTIONS = dict(
    rotated='Rotated, matched by the IoU of their polygons',
    enclosing='Rotated, but matched by their enclosing boxes, since the labels are upright',
)
_MISSING_OBJECTS_NOTE = (
    'The outcome of each object was not stored. Repeat the benchmark command, which reuses the '
    'finished work, to add objects.csv and the survival curve.'
)


def _build_metadata(results: StoredResults) -> dict:
    content, headline = results.content, results.headline
    if 'ranking' in content:
        hashes = content['hashes']
        return {
            **{
                f'SHA-256 of the checkpoint of {name}': h['checkpoint']
                for name, h in hashes.items()
            },
            'SHA-256 of the data': hashes[headline['detector']]['data'],
        }
    (_, *rows), corruption_rows = split_rows(content)
    versions = dict(content['versions'], mmdet_sar_adv=content['version'])
    precisions = sorted({row['gradient_precision'] for row in rows if 'gradient_precision' in row})
    thresholds = 'Score at least {score:g}, IoU {iou:g}'.format(**content['counting'])
    algorithms = (f'{row["attack"]} {row.get("algorithm_version", 1)}' for row in rows)
    precisions.append(f'"{content["precision"]}" was requested')
    metadata = {
        'Detector': ', '.join(filter(None, content['detector'].values())),
        'Threat': f'Changes of up to {format_threat_model(headline["threat"])}' if rows else None,
        'Corruptions': describe_corruptions(corruption_rows) if corruption_rows else None,
        'Counted boxes': thresholds if get_task(headline).has_boxes else None,
        'Box type': _BOX_TYPE_DESCRIPTIONS.get(content.get('box_type', '')),
        'Not available': None if results.objects else _MISSING_OBJECTS_NOTE,
        'Seed': content['seed'],
        'Device': content['device'],
        'Gradient precision': ', '.join(precisions) if rows else None,
        **{f'SHA-256 of the {name}': value for name, value in content['hashes'].items()},
        'Algorithm versions': ', '.join(dict.fromkeys(algorithms)) or None,
        'Versions': ', '.join(map(' '.join, versions.items())),
    }
    return {name: value for name, value in metadata.items() if value is not None}


def _format_detail_files(results: StoredResults) -> dict[str, str]:
    """Return the files by object, image and threshold for which the data was stored."""
    rows, table, texts = results.content['rows'], results.objects, {}
    labelled_rows = zip(describe_rows(rows), rows, strict=True)
    if sweeps := [
        label | point for label, row in labelled_rows for point in results.get_sweep(row)
    ]:
        texts['thresholds.csv'] = format_csv(sweeps)
    if table:
        texts['objects.csv'] = format_objects_csv(rows, table)
    if table and get_task(rows[0]).has_boxes:
        texts['images.csv'] = format_images_csv(rows, table)
    if table and (geojson := format_geojson(rows, table)):
        texts['objects.geojson'] = geojson
    return texts


def write_report(directory: Path, results: StoredResults, remove_stale: bool = True) -> None:
    """Write the CSV, Markdown, LaTeX and HTML files and the plots. The caller holds the lock.

    Args:
        directory: The output directory.
        results: What to report.
        remove_stale: Delete the outputs of an earlier command that this report lacks.

    Raises:
        InputError: An output would replace a file that no report wrote.
    """
    content, stem = results.content, results.stem
    summary, tables, plots = format_summary(content), build_tables(content), plot_results(results)
    environment = Environment(
        loader=PackageLoader(__package__, '.'), autoescape=True, undefined=StrictUndefined
    )
    environment.filters['base64'] = lambda data: base64.b64encode(data).decode()
    sections = (
        f'## {escape_markdown(t.title)}\n\n{escape_markdown(t.get_notes())}\n\n{t.to_markdown()}'
        for t in tables
    )
    verdict = build_verdict(content)
    findings = '\n'.join(f'- {escape_markdown(finding.to_text())}' for finding in verdict.findings)
    opening = filter(None, [f'# {verdict.title}', escape_markdown(summary), findings])
    texts = {
        f'{stem}.csv': format_csv(
            [dict(row, split=content.get('split')) for row in content['rows']]
        ),
        f'{stem}.md': '\n\n'.join([*opening, *sections]) + '\n',
        # Tables of sentences would exceed the page width.
        f'{stem}.tex': ''.join(f'{format_latex(t)}\n\n' for t in tables if not t.is_text_only),
        'report.html': environment.get_template('report.html').render(
            summary=summary,
            tables=tables,
            plots=plots,
            examples=results.examples,
            gallery=results.gallery,
            has_corruptions=bool(split_rows(content)[1]),
            metadata=_build_metadata(results),
            verdict=verdict,
            has_boxes=get_task(results.headline).has_boxes,
        ),
    }
    texts |= _format_detail_files(results)
    files = {name: text.encode(errors='replace') for name, text in texts.items()}
    for plot in (*plots, *plot_examples(results)):
        files |= {f'plots/{plot.name}.{suffix}': data for suffix, data in plot.files.items()}
    write_outputs(directory, files)
    if remove_stale:
        remove_stale_outputs(directory, [*files, 'objects.npz'])


def _read_embedded_examples(path: Path, parent: str) -> list[ExampleImage]:
    """Return a page's images under the tag ``parent``; release 0.1.0 stored them only there."""
    examples = []
    for grid in (
        html.parse(path).xpath(f'//{parent}/h3/following-sibling::*[1]')
        if path.is_file() and path.stat().st_size
        else ()
    ):
        name, _, outcome = grid.getprevious().text.rpartition(': ')
        panels = {
            f.findtext('figcaption'): f.find('img').get('src').partition(',')[2] for f in grid
        }
        examples.append(ExampleImage(name, outcome, panels))
    return examples


def rebuild_report(directory: str | Path, require: Requirements = None) -> dict:
    """Rewrite the report of a finished benchmark or comparison, without its model or data.

    Args:
        directory: The output directory of the benchmark or the comparison.
        require: Limits such as ``'recall>=0.9'`` that replace the stored ``requirements``.

    Returns:
        The content of results.json or comparison.json, which only ``require`` modifies.

    Raises:
        InputError: ``directory`` holds no valid results, or another run has locked it.
    """
    directory, requirements = Path(directory), parse_requirements(require)
    stem = 'comparison' if (directory / 'comparison.json').is_file() else 'results'
    StoredResults.load(directory, stem)  # before the lock creates a file in another directory
    with lock_directory(directory), translate_format_errors(directory / f'{stem}.json'):
        results = StoredResults.load(directory, stem)
        page = directory / 'report.html'
        results.examples = results.examples or _read_embedded_examples(page, 'body')
        results.gallery = results.gallery or _read_embedded_examples(page, 'section')
        if require is not None:
            validate_requirements(requirements, results.content)
            results.content['requirements'] = evaluate_requirements(requirements, results.content)
        write_report(directory, results, remove_stale=False)
        if require is not None:
            write_json(directory / f'{stem}.json', results.content)
    return results.content
