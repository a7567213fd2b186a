"""Split names in the paths of files and directories."""

import functools
import re
from pathlib import Path

SPLIT_WORD = re.compile(r'(trainval|train|val|test|inshore|offshore|all)(id|idation|ing)?\d*')


@functools.lru_cache(maxsize=256)
def split_words(path: Path) -> list[str]:
    """Return the lower-case words of a path: ``a_b/shipTest`` has a, b, ship and test."""
    text = re.sub(r'(?<=[a-z])(?=Train|Val|Test)(?<![Tt]rain)', '_', path.as_posix())
    return re.findall(r'[^\W_]+', text.lower())


def infer_split_name(relative_path: Path) -> str:
    """Return ``test_inshore`` for ``test/inshore/labels`` or ``xml_test_inshore``, or ``''``."""
    matches = filter(None, map(SPLIT_WORD.fullmatch, split_words(relative_path)))
    names = ['valid' if m[0] == 'valid' else m[1] for m in matches if m[1] != 'all']
    shores = [name for name in names if name.endswith('shore')]
    return '_'.join([name for name in names if name not in shores][-1:] + shores[-1:])


def are_disjoint_splits(first: str, second: str) -> bool:
    """Return whether two splits cannot share an image."""
    parts = {split.partition('_')[0].removesuffix('id') for split in (first, second)}
    return len(parts & {'train', 'val', 'test'}) == 2
