"""``--require``, and the verdict."""

import pytest
from evaluation_helpers import build_command, read_json
from lxml import html

from mmdet_sar_adv.attacks import AttackExecutor
from mmdet_sar_adv.cli import main
from mmdet_sar_adv.errors import InputError
from mmdet_sar_adv.reporting.checks import CHECK_DESCRIPTIONS
from mmdet_sar_adv.reporting.requirements import (
    evaluate_requirements,
    parse_requirements,
    validate_requirements,
)
from mmdet_sar_adv.reporting.verdict import build_verdict


def evaluate_requirement(text, content):
    validate_requirements(requirements := parse_requirements(text), content)
    return evaluate_requirements(requirements, content)[0]


def test_requirement_uses_the_worst_of_its_rows(content):
    rows = content['rows']
    expected = {
        'recall>=0.9': min(row['recall'] for row in rows),
        'recall@clean >= 0.9': rows[0]['recall'],
        'recall.low@rank_eps2>.9': rows[2]['recall_interval'][0],
        'false_alarms_per_image.high@RANK<=1': max(
            row['false_alarms_per_image_interval'][1] for row in rows[1:4]
        ),
        'ap50 of ship@contrast_severity1>0.1': rows[-2]['ap50'],
        'psnr>30': min(row['psnr'] for row in rows[1:]),
        'rpc.low>=0.5': content['rpc_interval'][0],
        'headline>=1e-05': rows[content['headline']]['ap50'],
    }
    assert {text: evaluate_requirement(text, content)['value'] for text in expected} == expected
    texts = [f'recall@clean{operator}{rows[0]["recall"]}' for operator in ('>=', '>', '<=', '<')]
    assert [evaluate_requirement(text, content)['status'] for text in texts] == ['met', 'unmet'] * 2


@pytest.mark.parametrize('text', ['ap_large>=0', 'failed_checks<=0'])
def test_undefined_metric_meets_no_requirement(content, text):
    entry = evaluate_requirement(text, content)
    assert (entry['status'], entry['value']) == ('unmet', None)


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('recall', 'Quote it'),
        ('recall>=nan', 'then a number'),
        ('recall>=90', 'is a fraction'),
        ('recal>=0.9', 'no such metric.*recall.low'),
        ('eps<=4', 'no such metric'),
        ('mpc@clean>0.5', 'no such metric'),
        ('recall@rank_eps4>=0.9', 'no such row.*rank_eps6'),
    ],
)
def test_invalid_requirement_is_refused(content, text, message):
    with pytest.raises(InputError, match=message):
        evaluate_requirement(text, content)


def test_benchmark_gates_and_reuses_its_work(tiny_detector, tmp_path, monkeypatch, capsys):
    flags = '--attack', 'fgsm', '--eps', 8, '--limit', 2, '--no-checks', '--require'
    assert main(build_command(tiny_detector, tmp_path, *flags, 'accuracy>0.5')) == 2
    assert not list(tmp_path.glob('work/fgsm*/*.npz'))
    assert main(build_command(tiny_detector, tmp_path, *flags, 'recall.low@fgsm_eps8>0.99')) == 3
    assert 'failed: recall.low@fgsm_eps8>0.99 is unmet' in capsys.readouterr().err
    assert html.parse(tmp_path / 'report.html').findtext('.//h1').startswith('Failed: 0 of 1')
    monkeypatch.delattr(AttackExecutor, 'run')
    assert main(build_command(tiny_detector, tmp_path, *flags, 'recall@clean>0.5')) == 0
    assert html.parse(tmp_path / 'report.html').findtext('.//h1').startswith('Unchecked: 1 of 1')
    assert main(['report', str(tmp_path), '--require', 'psnr>99']) == 3
    assert read_json(tmp_path / 'results.json')['requirements'][0]['requirement'] == 'psnr>99'


@pytest.mark.parametrize(
    ('statuses', 'title'),
    [
        ({}, 'Unchecked'),
        (dict(overlap='passed', noise='skipped'), 'Unchecked'),
        (dict(overlap='skipped', noise='passed'), 'Checked: no check failed, 1 could not run'),
        (dict.fromkeys(CHECK_DESCRIPTIONS, 'failed'), 'In doubt'),
    ],
)
def test_verdict_follows_the_checks(content, statuses, title):
    content['checks'] = [dict(check=k, status=v, detail='Detail.') for k, v in statuses.items()]
    verdict = build_verdict(content)
    assert verdict.title.startswith(title)
    failures = [finding.to_text() for finding in verdict.findings if finding.status == 'failed']
    for name, text in zip([k for k in statuses if statuses[k] == 'failed'], failures, strict=True):
        assert all(part in text for part in (name, 'Detail.', *CHECK_DESCRIPTIONS[name][1:]))
