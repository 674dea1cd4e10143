from typing import Any

from streamlearn._core.batch import Batch

def murmur(data: bytes, seed: int) -> int: ...
def hash_name(name: bytes, seed: int, hash_all: bool) -> int: ...

class TextParser:
    def __init__(self, options: Any) -> None:
        """`options` has the fields of data.vw_text.TextOptions."""
    def parse(self, text: bytes | memoryview) -> tuple[Batch, dict[str, Any]]:
        """The rows of `text`, and sl_text_report with its status as a name or None."""
