import shutil
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
from evaluation_helpers import build_command, drop_timings, read_json, run_benchmark
from helpers import compute_metrics
from lxml import html
from mmengine.config import Config
from raster_helpers import generate_amplitude, write_with_gdal

from mmdet_sar_adv.cli import main
from mmdet_sar_adv.corruptions import Corruption, corrupt_scenes, suite
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.evaluation import benchmark_suite, compare, write_attacked_copy
from mmdet_sar_adv.evaluation.results import Evaluation

NO_ATTACK = dict(attacks=['none'], eps=None)
OPTIONS = dict(NO_ATTACK, corruptions=['speckle', 'defocus'], severities=[5, 1])


@pytest.fixture(scope='module')
def finished_run(tiny_detector, tmp_path_factory):
    out = tmp_path_factory.mktemp('corruptions') / 'first'
    flags = '--attack', 'none', '--corruption', 'speckle', 'defocus', '--severity', 5, 1
    assert main(build_command(tiny_detector, out, *flags, '--save-images')) == 0
    return out


@pytest.fixture
def copied_run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / 'copy')


def test_rows_give_mpc_and_rpc_with_intervals(finished_run, victim, scenes):
    results = read_json(finished_run / 'results.json')
    clean, *rows = results['rows']
    expected = [(name, severity) for name in ('speckle', 'defocus') for severity in (1, 5)]
    assert [(row['corruption'], row['severity']) for row in rows] == expected
    assert {(row['attack'], row['eps'], row['corruption_version']) for row in rows} == {
        ('none', 0, 1)
    }
    assert results['mpc'] == pytest.approx(np.mean([row['ap'] for row in rows]))
    assert results['rpc'] == pytest.approx(results['mpc'] / clean['ap']) and results['rpc'] < 0.9
    assert results['corruptions']['defocus']['mpc'] == (rows[2]['ap'] + rows[3]['ap']) / 2
    for entry, key in ((results, 'mpc'), (results, 'rpc'), (rows[0], 'ap')):
        assert entry[f'{key}_interval'][0] < entry[key] < entry[f'{key}_interval'][1]
    assert results['rows'][results['headline']]['ap50'] == min(row['ap50'] for row in rows)
    assert [check['check'] for check in results['checks']] == ['clean_metric', 'overlap']
    corrupted = corrupt_scenes(scenes, Corruption('defocus', 5))
    assert rows[3]['ap'] == pytest.approx(compute_metrics(victim, corrupted)['ap'], abs=1e-3)
    with np.load(finished_run / 'work/speckle_severity5/scene0.npz') as arrays:
        assert all(array.size < scenes[0].image.size / 20 for array in arrays.values())


def test_exported_copy_equals_the_saved_images(tiny_detector, finished_run, tmp_path):
    flags = '--data', tiny_detector.data, '--corruption', 'defocus', '--severity', 5
    assert main(build_command(tiny_detector, tmp_path, *flags, name='attack')) == 0
    assert read_json(tmp_path / 'attack.json').items() >= Corruption('defocus', 5).to_dict().items()
    row = read_json(finished_run / 'results.json')['rows'][4]
    for path in (tmp_path / 'images').iterdir():
        saved = cv2.imread(str(finished_run / row['images'] / path.name))
        assert np.array_equal(cv2.imread(str(path)), saved)
    assert len(read_json(tmp_path / 'annotations/test.json')['images']) == 12


def test_run_resumes_and_adds_rows_to_attacks(tiny_detector, finished_run, copied_run):
    (copied_run / 'work/speckle_severity5/scene3.npz').unlink()
    cached = copied_run / 'work/defocus_severity5/scene3.npz'
    inode = cached.stat().st_ino
    options = dict(OPTIONS, attacks=['noise'], save_images=True)
    results = run_benchmark(tiny_detector, copied_run, **options)
    expected = read_json(finished_run / 'results.json')
    assert (results['rows'].pop(1)['attack'], results['headline']) == ('noise', 1)
    assert drop_timings(results['rows']) == drop_timings(expected['rows'])
    assert results['mpc'] == expected['mpc'] and cached.stat().st_ino == inode
    title = html.parse(copied_run / 'report.html').findtext('.//p[@id="summary"]')
    assert title.startswith('Under noise') and f'(mPC) is {results["mpc"]:.3f}' in title
    with pytest.raises(InputError, match='defocus_severity1 made with another azimuth_axis'):
        run_benchmark(tiny_detector, copied_run, **OPTIONS, azimuth_axis='vertical')


def test_another_suite_version_is_neither_reused_nor_compared(
    tiny_detector, finished_run, copied_run, monkeypatch
):
    monkeypatch.setattr(suite, 'SUITE_VERSION', 2)
    options = dict(NO_ATTACK, corruptions='speckle', severities=[5])
    assert run_benchmark(tiny_detector, copied_run, **options)['rows'][1]['corruption_version'] == 2
    assert (copied_run / 'work/superseded/speckle_severity5').is_dir()
    with pytest.raises(InputError, match='speckle has corruption_version=1 and 2'):
        compare([finished_run, copied_run])


def test_finished_rows_are_freed(tiny_detector, tmp_path, monkeypatch):
    evaluations, counts, serialize = weakref.WeakSet(), [], Evaluation.serialize

    def record_evaluation(self, *args, **kwargs):
        evaluations.add(self)
        counts.append(len(evaluations))
        return serialize(self, *args, **kwargs)

    monkeypatch.setattr(Evaluation, 'serialize', record_evaluation)
    run_benchmark(tiny_detector, tmp_path, **NO_ATTACK, corruptions='blur', limit=1)
    assert len(counts) == 6 and max(counts) <= 3


def test_report_has_a_heat_map_and_a_gallery_and_is_rebuilt(copied_run, monkeypatch):
    monkeypatch.undo()  # render the plots, as ``finished_run`` does
    expected = (copied_run / 'report.html').read_bytes()
    page = html.fromstring(expected)
    assert page.xpath('//img[@alt="AP by corruption and severity"]')
    titles = [text.partition(':')[0] for text in page.xpath('//section//figcaption/text()')]
    assert titles == ['Clean', 'speckle, severity 5', 'defocus, severity 5']
    for name in ('results.md', 'results.tex', 'report.html'):
        mpc = read_json(copied_run / 'results.json')['mpc']
        assert f'{mpc:.3f}' in (copied_run / name).read_text()
    (copied_run / 'report.html').unlink()
    assert main(['report', str(copied_run)]) == 0
    shutil.rmtree(copied_run / 'work')  # the gallery then comes from the page
    assert main(['report', str(copied_run)]) == 0
    assert (copied_run / 'report.html').read_bytes() == expected


def test_clean_row_alone_replaces_the_corruption_report(tiny_detector, copied_run):
    results = run_benchmark(tiny_detector, copied_run, **NO_ATTACK)
    assert (len(results['rows']), results['headline']) == (1, 0) and 'mpc' not in results
    assert 'orruption' not in (copied_run / 'report.html').read_text()
    assert not list(copied_run.glob('plots/corruptions.*'))


@pytest.mark.parametrize('attack', ['none', 'noise'])
def test_detectors_are_ranked_by_mpc(tiny_detector, tmp_path, attack):
    cfg = Config.fromfile(tiny_detector.config)
    cfg.model.test_cfg.max_per_img = 1
    cfg.dump(tmp_path / 'weak.py')
    configs = dict(weak=str(tmp_path / 'weak.py'), strong=tiny_detector.config)
    files = [
        dict(name=n, config=c, checkpoint=tiny_detector.checkpoint) for n, c in configs.items()
    ]
    options = dict(corruptions=['blur'], severities=[1], limit=6, checks=False)
    content = benchmark_suite(Config(dict(detectors=files)), tmp_path, [attack], **options)
    best, last = content['corruption_ranking']
    assert best['mpc'] == read_json(tmp_path / 'strong/results.json')['mpc']
    assert last['difference_interval'][0] < last['difference'] < last['difference_interval'][1] < 0
    assert len(content['ranking']) == (0 if attack == 'none' else 2)
    assert 'strong has the highest mean AP' in (tmp_path / 'comparison/comparison.md').read_text()
    assert not (tmp_path / 'strong/images/blur_severity1').exists()


def test_chips_are_benchmarked_and_exported(classifier, tmp_path):
    options = dict(NO_ATTACK, corruptions='all', severities=[5], limit=6)
    results = run_benchmark(classifier, tmp_path / 'run', **options)
    assert results['mpc'] == pytest.approx(np.mean([r['accuracy'] for r in results['rows'][1:]]))
    assert len(results['corruptions']) == 13 and results['rpc'] < 1
    files = classifier.config, classifier.checkpoint, classifier.data
    assert write_attacked_copy(*files, tmp_path / 'copy', corruption='ghosts')['severity'] == 3
    assert len(list(tmp_path.glob('copy/test/*/*.png'))) == 24


def test_ambiguous_raster_is_refused_before_any_row(tiny_detector, tmp_path):
    data = shutil.copytree(tiny_detector.data, tmp_path / 'data')
    annotations = data / 'annotations/test.json'
    annotations.write_text(annotations.read_text().replace('scene0.png', 'scene0.tif'))
    Path(data, 'images/scene0.png').unlink()
    write_with_gdal(data / 'images/scene0.tif', generate_amplitude((96, 96)).astype(np.float32))
    with pytest.raises(InputError, match="'scene0': corruption='speckle' depends on whether"):
        run_benchmark(tiny_detector, tmp_path / 'out', data=data, corruptions='basic')
    assert not (tmp_path / 'out').exists()


@pytest.mark.parametrize(
    ('command', 'message'),
    [
        ('benchmark --severity 2', 'need --corruption'),
        ('benchmark --attack none pgd', '--attack none excludes'),
        ('benchmark --attack none --eps 2', '--attack none excludes'),
        ('benchmark --attack none --region ships', '--attack none excludes'),
        ('benchmark --norm l2', '--norm l2 needs --eps'),
        ('attack --corruption basic', 'one --corruption by name'),
        ('attack --corruption blur --attack pgd', 'and no --attack'),
        ('attack --corruption blur --eps 2', 'not --eps'),
        ('attack --attack none', 'takes one attack'),
    ],
)
def test_conflicting_options_are_refused(tiny_detector, tmp_path, capsys, command, message):
    name, *flags = *command.split(), '--data', tiny_detector.data
    assert main(build_command(tiny_detector, tmp_path, *flags, name=name)) == 2
    assert message in capsys.readouterr().err
