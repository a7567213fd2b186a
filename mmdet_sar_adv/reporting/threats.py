"""Describes the threat of each row, and the images that a table refers to."""

from collections.abc import Mapping, Sequence

from .results import has_lp_budget

# The columns that state a threat besides ``eps``. In LaTeX, a legend replaces them.
THREAT_KEYS = 'norm', 'region', 'objective', 'steps'


def format_threat_model(threat: Mapping) -> str:
    """Describe the ``threat`` entry of a row, as what follows "changes of up to"."""
    if threat['norm'] == 'scatterer':
        return (
            '{count} scatterer(s) of {eps:g} grey levels within {distance:g} pixels of each ship'
        ).format(**threat)
    unit = dict(linf='grey levels a pixel', l2='grey levels in L2 norm', db='dB a pixel')
    regions = dict(image='', ships=', on the ships only', background=', on the background only')
    region = regions.get(threat['region'], f', inside the mask {threat["region"]}')
    space = ', on the resized input' * (threat['space'] == 'input')
    bounds = [f'{threat["eps"]:g} {unit[threat["norm"]]}'] * has_lp_budget(threat)
    bounds += [f'a PSNR floor of {threat["min_psnr"]:g} dB'] if 'min_psnr' in threat else []
    return f'{" and ".join(bounds)}{region}{space}'


def format_objective(objective: object) -> str:
    """Return an objective's name or config as text, such as ``margin(iou=0.1)``."""
    if not isinstance(objective, Mapping):
        return objective.lower() if isinstance(objective, str) else 'custom'
    settings = ', '.join(f'{key}={value}' for key, value in objective.items() if key != 'type')
    return format_objective(objective['type']) + f'({settings})' * bool(settings)


def format_threat_cells(row: Mapping) -> dict[str, str | None]:
    """Return the cells ``eps`` and ``THREAT_KEYS`` of a row; None where one does not apply."""
    if not (threat := row.get('threat')):
        return dict.fromkeys(THREAT_KEYS, None) | dict(eps='0')
    settings = row.get('settings', {})  # earlier releases stored only what the user had set
    objective = row.get('objective', format_objective(settings.get('objective') or 'default'))
    steps = row.get('steps', settings.get('steps', 'default'))
    eps, norm, region = f'{row["eps"]:g}', threat['norm'], threat['region']
    if norm == 'scatterer':
        eps, norm = f'peak {eps}', f'{threat["count"]} scatterer(s)'
        region = f'ships + {threat["distance"]:g} px'
    elif not has_lp_budget(threat):
        eps, norm = 'no cap', f'PSNR {threat["min_psnr"]:g} dB'
    elif 'min_psnr' in threat:
        norm += f', PSNR {threat["min_psnr"]:g} dB'
    region += ' (resized input)' * (threat['space'] == 'input')
    steps = None if steps is None else str(steps)
    return dict(eps=eps, norm=norm, region=region, objective=objective, steps=steps)


def describe_threats(rows: Sequence[Mapping]) -> list[str]:
    """Return a sentence for each attack of ``rows`` that gives its budgets and its settings."""
    budgets: dict[tuple[str, str], dict] = {}
    for row in filter(lambda row: 'threat' in row, rows):
        cells = format_threat_cells(row)
        settings = ', '.join(f'{key} {cells[key] or "none"}' for key in THREAT_KEYS)
        budgets.setdefault((row['attack'], settings), {})[cells['eps']] = None
    return [f'{name} (eps {", ".join(eps)}): {text}.' for (name, text), eps in budgets.items()]


def describe_split(content: Mapping) -> str:
    """Return the sentence that names the images of results.json or comparison.json."""
    split = content.get('split', 'not recorded') or 'unnamed'
    labels = ", labelled by the model's clean predictions" * (content.get('labels') == 'model')
    return f'Split: {split}, {content["image_count"]} images{labels}.'
