from typing import Any

from streamlearn._core.batch import Batch

def murmur(data: bytes, seed: int) -> int: ...

class TextParser:
    def __init__(self, **options: Any) -> None: ...
    def parse(self, text: bytes | memoryview, batch: Batch) -> dict[str, Any]:
        """Append the rows of `text`. Returns sl_text_report, its status a name or None."""
