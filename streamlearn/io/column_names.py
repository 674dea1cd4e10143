"""Every guess that streamlearn makes from the English name of a column.

A name is only evidence: each caller also checks the column's values, and a user's declaration
overrides both. Each function takes a name, and its result is true if the name suggests that role.
"""

import re

from streamlearn.text import folded

# Schema inference.
suggests_id = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_])|[a-z](Id|ID)$").search
suggests_code = re.compile(r"(?i)(^|[\W_])(zip|zipcode|postcode|code)$").search
suggests_row_number = re.compile(
    r"(?i)1|#|unnamed.*|index|idx|row\w*|nr?|no\.?|num(ber)?|.*id"
).fullmatch
suggests_pandas_index = re.compile(r"__index_level_0__|Unnamed: 0").fullmatch
suggests_class = re.compile(r"(?i)(^|[\W_])(class|category|id|code)$").search

# Time series: a column of numbers that counts the periods.
suggests_period = re.compile(r"(?i)t|time|timestamp|date|ds|year|month|week|day|period").fullmatch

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
suggests_basket_id = re.compile(
    rf"(?i)(order|transaction|trans|invoice|basket|cart|receipt|bill|session|t)[ _.-]?{_NUMBER}"
    "|order|transaction|invoice|basket|receipt"
).fullmatch
suggests_buyer_id = re.compile(rf"(?i)(customer|client|user|member)?[ _.-]?{_NUMBER}?").fullmatch
suggests_item = re.compile(
    r"(?i)(item|product|article|sku)[ _.-]?(id|name|code|description)?"
).fullmatch
suggests_item_list = re.compile(
    r"(?i)items|products|itemset|basket|(item|product)[ _]?list"
).fullmatch
suggests_nth_item = re.compile(r"(?i)(item|product|article)[ _.-]*\d+").fullmatch
suggests_basket_header = re.compile(
    r"(?i)(items?|products?|baskets?|transactions?|orders?)?[ _]?(id|list)?|tid|item\(s\)"
).fullmatch

# This one takes the last line of a CSV file, in bytes, and looks at its first cell.
suggests_totals_row = re.compile(rb'(?i)[\t;|, "]*((grand )?totals?|sum):?[\t;|,"]').match
