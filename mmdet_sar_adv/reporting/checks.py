"""What the stored checks for false robustness mean."""

from collections.abc import Mapping
from typing import NamedTuple


class CheckDescription(NamedTuple):
    """What a check asserts, the likely cause of its failure, and the remedy."""

    title: str
    cause: str
    remedy: str


_MASKED_GRADIENT_REMEDY = (
    'Look for rounding, saturation or randomness in the model, and add --attack square, which '
    'needs no gradient. Report the lowest result.'
)
CHECK_DESCRIPTIONS = dict(
    clean_metric=CheckDescription(
        'The model works on clean images',
        'The checkpoint, the config and the data do not belong together.',
        'Correct the input, and run the benchmark again with another --out.',
    ),
    dead_gradients=CheckDescription(
        'Gradients are valid',
        'The model blocks the gradient, or has NaN weights.',
        'Restore the gradient, or use an attack that needs none.',
    ),
    one_step=CheckDescription(
        'Many steps beat one',
        'The gradient is misleading away from the clean image, or the steps are too few.',
        f'Raise --steps, with another --out. If the check still fails: {_MASKED_GRADIENT_REMEDY}',
    ),
    noise=CheckDescription(
        'The attack beats noise',
        'The gradient is masked, or the budget is too small for any attack to have an effect.',
        f'Raise --eps. If the check still fails: {_MASKED_GRADIENT_REMEDY}',
    ),
    transfer=CheckDescription(
        'White-box beats transfer',
        "The model's own gradient is less useful than another model's, so it is probably masked.",
        _MASKED_GRADIENT_REMEDY,
    ),
    budget=CheckDescription(
        'Accuracy falls with the budget',
        'The attack does not use its budget: the gradient is masked, or the steps are too few.',
        f'Raise --steps, with another --out. If the check still fails: {_MASKED_GRADIENT_REMEDY}',
    ),
    convergence=CheckDescription(
        'The attack has converged',
        'The attack stopped while it was still gaining.',
        'Raise --steps, with another --out.',
    ),
    overlap=CheckDescription(
        'No training image is tested',
        'The scored split shares files with the training data, which inflates every row.',
        'Score another --split, or train again without those images.',
    ),
    algorithm_version=CheckDescription(
        'Algorithm versions agree',
        'The benchmarks were made by releases with different attacks.',
        'Repeat the older benchmark with another --out.',
    ),
)
# The checks that test whether an attack is strong enough.
_ATTACK_CHECK_IDS = 'one_step', 'noise', 'transfer', 'budget', 'convergence'


def describe_missing_checks(content: Mapping) -> str | None:
    """Return why results.json or comparison.json is unchecked, or None if it is checked."""
    if 'ranking' in content:
        if 'unchecked' not in content:
            return 'This comparison does not record which checks ran. Run compare again.'
        names: dict[str, list[str]] = {}
        for name, cause in content['unchecked'].items():
            names.setdefault(cause, []).append(name)
        return ' '.join(f'For {", ".join(each)}: {cause}' for cause, each in names.items()) or None
    statuses = {check['check']: check['status'] for check in content['checks']}
    if 'overlap' not in statuses:  # every run with checks has this entry
        return (
            'The checks for false robustness were not run. Repeat the command without '
            '--no-checks; it reuses the finished rows.'
        )
    has_attacks = any('threat' in row for row in content['rows'])
    if has_attacks and all(statuses.get(key, 'skipped') == 'skipped' for key in _ATTACK_CHECK_IDS):
        return (
            'No check of the strength of the attack could run. Add a white-box attack, such as '
            "--attack auto, under the headline's threat."
        )
    return None


def list_checks(content: Mapping, status: str) -> list[dict]:
    """Return the checks that are ``'passed'``, ``'failed'`` or ``'skipped'``."""
    return [check for check in content['checks'] if check['status'] == status]


def count_failed_checks(content: Mapping, detector: str | None = None) -> int | None:
    """Count the failed checks of a benchmark or a compared ``detector``; None if unchecked."""
    if detector is None:
        is_unchecked = bool(describe_missing_checks(content))
    else:
        is_unchecked = detector in content.get('unchecked', [detector])
    count = sum(check.get('detector') == detector for check in list_checks(content, 'failed'))
    return None if is_unchecked else count
