"""The tables and the figures that go into a paper."""

import shutil
import subprocess

import pytest
from evaluation_helpers import build_command, read_json
from matplotlib.figure import Figure

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.evaluation import compare
from mmdet_sar_adv.reporting import StoredResults
from mmdet_sar_adv.reporting.figures import assign_colors
from mmdet_sar_adv.reporting.latex import format_latex
from mmdet_sar_adv.reporting.plots import plot_results
from mmdet_sar_adv.reporting.sections import build_tables

HAS_IEEETRAN = bool(shutil.which('pdflatex')) and not subprocess.call(
    ['kpsewhich', 'IEEEtran.cls'], stdout=subprocess.DEVNULL
)


def test_every_table_states_the_threat_and_the_split(content):
    for table in build_tables(content):
        assert 'Split: test, 3 images' in table.get_notes()
        if 'attack' in table.cells[0]:
            assert table.cells[0][:6] == ['attack', 'eps', 'norm', 'region', 'objective', 'steps']
            assert table.cells[2][:6] == ['rank', '12', 'linf', 'image', 'rank', '2']
            for text in format_latex(table).split(r'\end{table}')[:-1]:
                assert 'rank (eps 12, 2, 6): norm linf, region image, objective rank' in text
                assert 'rap (eps no cap): norm PSNR 30 dB' in text and 'Split: test' in text
                assert 'scatterer (eps peak 255): norm 3 scatterer(s), region ships + 16' in text


def test_flags_set_the_threat(tiny_detector, tmp_path):
    flags = '--norm', 'l2', '--eps', 200, '--region', 'ships', '--objective', 'vanish'
    attacks = '--attack', 'fgsm', 'noise', '--limit', 1, '--no-checks'
    assert main(build_command(tiny_detector, tmp_path, *flags, *attacks)) == 0
    _, fgsm, noise = read_json(tmp_path / 'results.json')['rows']
    assert (
        fgsm['threat']
        == noise['threat']
        == dict(eps=200, norm='l2', region='ships', space='stored')
    )
    assert [(r['objective'], r['steps']) for r in (fgsm, noise)] == [('vanish', 1), (None, None)]


def test_an_attack_has_one_colour_in_all_plots(mixed_run, monkeypatch):
    colors = {}

    def record_legend(figure, *args, **kwargs):
        (legend,) = figure.legends or [None]
        for text, line in (
            zip(legend.get_texts(), legend.get_lines(), strict=False) if legend else ()
        ):
            name = text.get_text().split()[0].rstrip(',')
            colors.setdefault(name, set()).add(line.get_color())

    monkeypatch.setattr(Figure, 'savefig', record_legend)
    plot_results(StoredResults.load(mixed_run))
    assert colors['rank'] == {assign_colors([])['rank']}
    assert all(len(each) == 1 for each in colors.values())
    assert len(set.union(*colors.values())) == len(colors) == 6


@pytest.mark.skipif(not HAS_IEEETRAN, reason='pdflatex with IEEEtran is not installed')
def test_latex_fits_an_ieee_column(mixed_run, content, tmp_path):
    names = 'W' * 70, r'a_{b}^$x$ 100% & #1 \input{c} ~ [d] --e', 'faster-rcnn_r50_fpn_ssdd'
    comparison = compare([shutil.copytree(mixed_run, tmp_path / name) for name in names])
    content['rows'] += content['rows'][-1:] * 70
    content['rows'][1]['threat']['region'] = '/very/long/path' * 8
    tables = [t for each in (content, comparison) for t in build_tables(each) if not t.is_text_only]
    body = '\\clearpage\n'.join(map(format_latex, tables))
    document = rf'\documentclass{{IEEEtran}}\begin{{document}}{body}\end{{document}}'
    (tmp_path / 'paper.tex').write_text(document)
    command = ['pdflatex', '-draftmode', '-halt-on-error', '-no-shell-escape', 'paper.tex']
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout[-1000:]
    assert 'Overfull' not in result.stdout and 'too large' not in result.stdout
