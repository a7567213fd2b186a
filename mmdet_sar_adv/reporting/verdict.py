"""The verdict with which a report opens."""

from collections.abc import Mapping
from typing import NamedTuple

from .checks import CHECK_DESCRIPTIONS, describe_missing_checks, list_checks
from .requirements import describe_requirement, list_unmet_requirements
from .results import is_inconclusive

_STATUS_NAMES = dict(
    inconclusive='Inconclusive',
    failed='Failed',
    doubtful='In doubt',
    unchecked='Unchecked',
    passed='Passed',
)


class Finding(NamedTuple):
    """One reason for a verdict. ``status`` is ``'passed'``, ``'failed'`` or ``'unchecked'``."""

    status: str
    label: str
    text: str
    cause: str = ''
    remedy: str = ''

    def to_text(self) -> str:
        """Return the finding as one line."""
        advice = f' Cause: {self.cause} Remedy: {self.remedy}' if self.cause else ''
        return f'{self.label}: {self.text}{advice}'


class Verdict(NamedTuple):
    """The most severe status that applies, a title that gives each reason, and the details."""

    status: str
    title: str
    findings: list[Finding]


def _describe_failed_check(check: Mapping) -> Finding:
    title, cause, remedy = CHECK_DESCRIPTIONS[check['check']]
    detector = f' for {check["detector"]}' if 'detector' in check else ''
    label = f'Failed check {check["check"]}{detector}'
    return Finding('failed', label, f'Expected: {title.lower()}. {check["detail"]}', cause, remedy)


def build_verdict(content: Mapping) -> Verdict:
    """Judge results.json or comparison.json by its requirements and its checks."""
    requirements, unmet = content.get('requirements', ()), list_unmet_requirements(content)
    failed, skipped = list_checks(content, 'failed'), list_checks(content, 'skipped')
    missing_cause = describe_missing_checks(content)
    applies: dict[str, object] = dict(
        inconclusive=is_inconclusive(content),
        failed=unmet,
        doubtful=failed,
        unchecked=missing_cause,
        passed=True,
    )
    status = next(name for name, is_applicable in applies.items() if is_applicable)

    reasons = ['a gradient was zero or NaN'] if status == 'inconclusive' else []
    met_count = sum(entry['status'] == 'met' for entry in requirements)
    reasons += [f'{met_count} of {len(requirements)} requirement(s) met'] if requirements else []
    if failed:
        reasons.append(f'{len(failed)} check(s) failed')
    if missing_cause:
        reasons.append('false robustness is not ruled out')
    elif not failed:
        reasons.append('no check failed' + f', {len(skipped)} could not run' * bool(skipped))
    # Without a requirement, "passed" must not suggest that the accuracy is sufficient.
    name = 'Checked' if status == 'passed' and not requirements else _STATUS_NAMES[status]
    reasons += [] if requirements else ['no requirement was set']

    findings = [
        Finding(
            'passed' if e['status'] == 'met' else 'failed', 'Requirement', describe_requirement(e)
        )
        for e in sorted(requirements, key=lambda entry: entry['status'] == 'met')
    ]
    findings += map(_describe_failed_check, failed)
    findings += [Finding('unchecked', 'Unchecked', missing_cause)] if missing_cause else []
    for detail in dict.fromkeys(check['detail'] for check in skipped):
        names = ', '.join(check['check'] for check in skipped if check['detail'] == detail)
        findings.append(Finding('unchecked', f'Not run ({names})', detail))
    return Verdict(status, f'{name}: {"; ".join(reasons)}', findings)
