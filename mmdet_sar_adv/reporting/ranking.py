"""What the rankings by attack and by corruption have in common."""

from collections.abc import Mapping, Sequence

DIFFERENCE_COLUMNS = dict(
    difference=('minus the best', '+.3f'),
    difference_interval=('paired 95% interval', '+.3f'),
)


def format_lead(best_value: float, others: Sequence[Mapping], key: str) -> str:
    """Compare the best value of a ranking with the value ``key`` of the first of ``others``."""
    text = f'{best_value:.3f}'
    if others:
        text += f', against {others[0][key]:.3f} for {others[0]["detector"]}'
        if (interval := others[0]['difference_interval']) and interval[0] <= 0 <= interval[1]:
            text += ', a gap that chance could explain'
    return text
