"""Every guess that streamlearn makes from the English name of a column.

A name is only evidence: each caller also checks the column's values, and a user's declaration
overrides both. Each function takes a name, and its result is true if the name suggests that role.
Patterns are compiled on first use, which keeps short commands quick to start.
"""

import re
from functools import partial

from streamlearn.messages import folded

# Schema inference.
suggests_id = partial(re.search, r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_])|[a-z](Id|ID)$")
suggests_code = partial(re.search, r"(?i)(^|[\W_])(zip|zipcode|postcode|code)$")
suggests_row_number = partial(
    re.fullmatch, r"(?i)1|#|unnamed.*|index|idx|row\w*|nr?|no\.?|num(ber)?|.*id"
)
suggests_pandas_index = partial(
    re.fullmatch, r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?"
)
suggests_class = partial(re.search, r"(?i)(^|[\W_])(class|category|id|code)$")

# Time series: a column of numbers that counts the periods.
suggests_period = partial(re.fullmatch, r"(?i)t|time|timestamp|date|ds|year|month|week|day|period")
suggests_week = partial(re.search, r"(?i)week")

# Recommendations. These names are compared after `folded`.
_USERS = "user|customer|member|visitor|reader|listener|viewer|player|client|reviewer"
_ITEMS = "item|product|movie|film|book|song|track|article|video|game|recipe|ad"
_ENDINGS = ("", "id", "_id")
USER_NAMES = [word + ending for word in _USERS.split("|") for ending in _ENDINGS] + ["uid"]
ITEM_NAMES = [word + ending for word in _ITEMS.split("|") for ending in _ENDINGS]
ITEM_NAMES += ["iid", "sku", "isbn", "asin"]


def suggests_timestamp(name: str) -> bool:
    return bool(re.search(r"time|date|epoch|(^|_)(ts|at|created|updated)$", folded(name)))


# Association rules.
_NUMBER = r"(id|no\.?|nr|num|number|#)"
suggests_basket_id = partial(
    re.fullmatch,
    rf"(?i)(order|transaction|trans|invoice|basket|cart|receipt|bill|session|t)[ _.-]?{_NUMBER}"
    "|order|transaction|invoice|basket|receipt",
)
suggests_buyer_id = partial(re.fullmatch, rf"(?i)(customer|client|user|member)?[ _.-]?{_NUMBER}?")
suggests_item = partial(
    re.fullmatch, r"(?i)(item|product|article|sku)[ _.-]?(id|name|code|description)?"
)
suggests_item_list = partial(
    re.fullmatch, r"(?i)items|products|itemset|basket|(item|product)[ _]?list"
)
suggests_nth_item = partial(re.fullmatch, r"(?i)(item|product|article)[ _.-]*\d+")
suggests_basket_header = partial(
    re.fullmatch,
    r"(?i)(items?|products?|baskets?|transactions?|orders?)?[ _]?(id|list)?|tid|item\(s\)",
)

# This one takes the last line of a CSV file, in bytes, and looks at its first cell.
suggests_totals_row = partial(re.match, rb'(?i)[\t;|, "]*((grand )?totals?|sum):?[\t;|,"]')
