import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from evaluation_helpers import QUICK_OPTIONS, build_command, read_json
from lxml import html
from matplotlib.figure import Figure

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.compat import load_checkpoint_file
from mmdet_sar_adv.evaluation import benchmark, compare
from mmdet_sar_adv.victims import load_config

INJECTION_STRINGS = ('<script>alert(1)<', '=1+1', '_%&$x$^')


@pytest.fixture(scope='module')
def standard_run(tiny_detector, tmp_path_factory):
    """The standard suite, on data with shore lists."""
    root = tmp_path_factory.mktemp('standard')
    data = shutil.copytree(tiny_detector.data, root / 'data')
    for shore, ids in dict(inshore=range(1, 4), offshore=range(4, 13)).items():
        content = json.loads((data / 'annotations/test.json').read_text())
        content['images'] = [entry for entry in content['images'] if entry['id'] in ids]
        content['annotations'] = [a for a in content['annotations'] if a['image_id'] in ids]
        (data / f'annotations/test_{shore}.json').write_text(json.dumps(content))
    benchmark(tiny_detector.config, tiny_detector.checkpoint, root / 'out', data, steps=3)
    return root / 'out'


def test_standard_suite_writes_every_metric_in_every_format(tiny_detector, standard_run, tmp_path):
    results = json.loads((standard_run / 'results.json').read_text())
    rows = results['rows']
    assert [(row['attack'], row['eps']) for row in rows[:4]] == [
        ('clean', 0),
        ('auto', 4),
        ('noise', 4),
        ('pgd', 4),
    ]
    assert results['headline'] == 1
    assert rows[-1]['attack'] == 'hide' and rows[-1]['missed'] > rows[0]['missed']
    assert f'hide at eps 4, {rows[-1]["missed"]} of' in (standard_run / 'results.md').read_text()
    for row, line in zip(rows, csv.DictReader((standard_run / 'results.csv').open()), strict=True):
        assert row['ap50_interval'][0] <= row['ap50'] <= row['ap50_interval'][1]
        assert (
            row['found'] + row['misplaced'] + row['missed'] == rows[0]['found'] / rows[0]['recall']
        )
        assert float(line['ap50']) == row['ap50']
        for name in ('results.md', 'results.tex', 'report.html'):
            assert f'{row["ap50"]:.3f}' in (standard_run / name).read_text()
    assert len(list(standard_run.glob('plots/*'))) == 2 * (5 + 4)
    inshore = benchmark(
        tiny_detector.config,
        tiny_detector.checkpoint,
        tmp_path,
        standard_run.parent / 'data',
        'test_inshore',
        **QUICK_OPTIONS,
    )
    assert rows[0]['ap_inshore'] == pytest.approx(inshore['rows'][0]['ap'])

    page = html.parse(standard_run / 'report.html').getroot()
    assert f'from {rows[0]["ap50"]:.3f} to {rows[1]["ap50"]:.3f}' in page.findtext('.//p')
    assert len(page.xpath('//img')) == 5 + 4 * 3
    assert all(address.startswith('data:') for *_, address, _ in page.iterlinks())


def test_figures_embed_truetype_fonts(standard_run):
    for path in standard_run.glob('plots/*.pdf'):
        assert b'/FontFile2' in path.read_bytes() and b'/Type3' not in path.read_bytes()
        assert path.with_suffix('.png').read_bytes().startswith(b'\x89PNG')


@pytest.mark.skipif(not shutil.which('chromium'), reason='chromium is not installed')
def test_page_fits_a_desktop_a_phone_and_paper(standard_run, tmp_path):
    page = standard_run / 'report.html'
    (printed := tmp_path / 'print.html').write_text(
        page.read_text().replace('media print', 'media all')
    )
    script = """document.title = [...document.querySelectorAll('iframe')].map(frame => {
        const d = frame.contentDocument, verdict = d.querySelector('h1').getBoundingClientRect();
        return [
            d.documentElement.scrollWidth <= d.documentElement.clientWidth,
            verdict.top < 60 && verdict.height > 0,
            [...d.images].filter(image => image.naturalWidth && image.width > frame.name).length]
        }).join(' ')"""
    # A window cannot be as narrow as a phone. A4 has 703 pixels between the page's margins.
    frames = ''.join(
        f'<iframe width={width} name={min_image_width} src="{path.as_uri()}"></iframe>'
        for path, width, min_image_width in [
            (page, 1280, 250),
            (page, 375, 250),
            (printed, 703, 200),
        ]
    )
    (frame := tmp_path / 'frame.html').write_text(f'<body onload="{script}">{frames}')
    flags = [
        '--headless',
        '--disable-gpu',
        '--no-first-run',
        '--disable-background-networking',
        '--disable-component-update',
        '--disable-sync',
        '--allow-file-access-from-files',
        '--dump-dom',
    ]
    flags += ['--no-sandbox'] * (os.geteuid() == 0) + [f'--user-data-dir={tmp_path}/profile']
    dom = subprocess.run(
        ['chromium', *flags, frame.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert '<title>true,true,17 true,true,17 true,true,17</title>' in dom.stdout


def test_user_text_is_escaped(tiny_detector, tmp_path, monkeypatch):
    content = json.loads(Path(tiny_detector.data, 'annotations/test.json').read_text())
    content['categories'] = [
        dict(id=number, name=name) for number, name in enumerate(INJECTION_STRINGS, 1)
    ]
    content['images'] = content['images'][:3]
    content['annotations'] = [
        dict(a, category_id=a['image_id']) for a in content['annotations'] if a['image_id'] < 4
    ]
    (tmp_path / 'data').mkdir()
    for entry, name in zip(content['images'], INJECTION_STRINGS, strict=True):
        shutil.copy(
            Path(tiny_detector.data, 'images', entry['file_name']), tmp_path / f'data/{name}.png'
        )
        entry['file_name'] = f'{name}.png'
    (tmp_path / 'data/test.json').write_text(json.dumps(content))
    weights = load_checkpoint_file(tiny_detector.checkpoint)['state_dict']
    indices = [2 * anchor + row for anchor in range(3) for row in (0, 0, 0, 1)]  # then background
    torch.save(
        {k: v[indices] if 'retina_cls' in k else v for k, v in weights.items()},
        tmp_path / '=1+1.pth',
    )
    options = {
        'model.bbox_head.num_classes': 3,
        'test_dataloader.dataset.metainfo.classes': INJECTION_STRINGS,
    }
    directories = [tmp_path / name for name in INJECTION_STRINGS]
    benchmark(
        load_config(tiny_detector.config, options),
        tmp_path / '=1+1.pth',
        directories[0],
        tmp_path / 'data',
        **QUICK_OPTIONS,
    )
    for directory in directories[1:]:
        shutil.copytree(directories[0], directory)
    monkeypatch.undo()  # the plots must not parse a name as mathematics
    compare(directories, tmp_path / 'all', require=[f'ap50 of {INJECTION_STRINGS[0]}>=0'])
    for name, column in (('objects.csv', 'class'), ('images.csv', 'image')):
        values = [line[column] for line in csv.DictReader((directories[0] / name).open())]
        assert {v.removesuffix('.png') for v in values} == {"'=1+1", *INJECTION_STRINGS[::2]}
    assert "'=1+1" in (tmp_path / 'all/thresholds.csv').read_text()

    for directory, stem in ((directories[0], 'results'), (tmp_path / 'all', 'comparison')):
        page = html.parse(directory / 'report.html').getroot()
        assert not page.xpath('//script')
        assert all(name in page.text_content() for name in INJECTION_STRINGS)
        cells = [cell for line in csv.reader((directory / f'{stem}.csv').open()) for cell in line]
        assert 'ap50 of =1+1' in cells and not any(cell.startswith('=') for cell in cells)
        latex, markdown = ((directory / f'{stem}.{suffix}').read_text() for suffix in ('tex', 'md'))
        assert r'\_\%\&\$x' in latex and not re.search(r'<|(?<!\\)[_%$]', latex)
        assert r'\<script\>' in markdown and '<script>' not in markdown
    assert "'=1+1" in cells


def test_report_command_rebuilds_every_output_from_stored_results(
    standard_run, tmp_path, monkeypatch
):
    skip_rendering = Figure.savefig
    monkeypatch.undo()
    for name in ('results.json', 'curves.json', 'objects.npz', 'work/examples.json'):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(standard_run / name, tmp_path / name)
    assert main(['report', str(tmp_path)]) == 0
    for pattern in ('results.*', '*.csv', 'report.html', 'plots/*'):
        for path in standard_run.glob(pattern):
            assert (tmp_path / path.relative_to(standard_run)).read_bytes() == path.read_bytes()

    monkeypatch.setattr(Figure, 'savefig', skip_rendering)
    shutil.rmtree(tmp_path / 'work')  # format 1 has no stored examples
    assert main(['report', str(tmp_path)]) == 0
    assert len(html.parse(tmp_path / 'report.html').xpath('//img')) == 5 + 4 * 3
    (tmp_path / 'report.html').unlink()
    assert main(['report', str(tmp_path)]) == 0
    assert len(html.parse(tmp_path / 'report.html').xpath('//img')) == 5


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        (None, 'holds no results.json'),
        ('[', 'damaged'),
        ('{"format": 1}', 'damaged'),
        ('{"format": 9}', 'upgrade'),
    ],
)
def test_report_command_refuses_invalid_results(tmp_path, capsys, text, message):
    if text:
        (tmp_path / 'results.json').write_text(text)
    assert main(['report', str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == bool(text)


def test_fail_under_sets_the_exit_status(tiny_detector, standard_run, capsys):
    ap50 = read_json(standard_run / 'results.json')['rows'][1]['ap50']
    flags = '--steps', 3, '--data', standard_run.parent / 'data', '--fail-under'
    commands = [
        build_command(tiny_detector, standard_run, *flags, x)
        for x in (ap50 - 0.01, ap50 + 0.01, 50)
    ]
    assert list(map(main, commands)) == [0, 3, 2]
    assert 'should take about' in capsys.readouterr().err
