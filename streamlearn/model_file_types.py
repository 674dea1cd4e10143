"""Types for the JSON of model files, which msgspec checks as a model is loaded.

A module declares a `Struct` beside the state that it saves, and passes both to `msgspec.convert`.
It needs only the values that are first used later, that size an allocation, or that must agree
with another. Every released file has to pass.
"""

from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(ge=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Finite = Annotated[float, Meta(ge=-1e308, le=1e308)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Triple = Annotated[list[float], Meta(min_length=3, max_length=3)]
