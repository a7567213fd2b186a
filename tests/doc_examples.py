"""Access to the frozen Python examples of the docs."""

import re
from pathlib import Path

from helpers import ROOT

FROZEN = (ROOT / 'tests/frozen/examples.txt').read_text()


def find_examples(text, substring):
    return [code for code in re.findall(r'```python\n(.*?)```', text, re.S) if substring in code]


def get_frozen_example(substring):
    (code,) = find_examples(FROZEN, substring)
    return code


def write_config(path, base, code):
    Path(path).write_text(f'_base_ = {str(base)!r}\n{code}')
    return path
