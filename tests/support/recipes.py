"""The Python recipes of docs/bi.md, so that tests run what people copy."""

import re

from .shared import ROOT


def recipe(words):
    """The one that has these words."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "bi.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if words in block)
    return block
