"""A basket that is written as one piece of text."""

import csv
import json
import re
from contextlib import suppress

from streamlearn.models.rules.baskets import is_bracketed, item_name


def listed_items(cell: str, mark: str = ",") -> list[str]:
    """Parse a JSON list, or items between marks, perhaps in Python's brackets and quotes."""
    if is_bracketed(cell):
        with suppress(json.JSONDecodeError, RecursionError):
            return [item_name(item).strip() for item in json.loads(cell)]
        found = re.findall(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""", cell[1:-1])
        return ["".join(groups).strip() for groups in found]
    items = cell.split(mark)
    if '"' in cell:
        with suppress(csv.Error):
            [items] = csv.reader([cell], delimiter=mark, skipinitialspace=True)
    return [item.strip() for item in items]
