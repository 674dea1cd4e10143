"""What a saved model records of its input, so that a later run can go on from the same place."""

from typing import Any, Self

from msgspec import Struct, convert, structs, to_builtins

from streamlearn.io.file_records import FileRecord
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_types import Count, Finite


class Checkpoint(Struct, frozen=True):
    """How far `streamlearn train` had come when it saved a model.

    Attributes
    ----------
    rows : int
        The rows that were taken from streams, over all runs. Each line below the header counts,
        even if it was blank, bad or without a label.
    rows_learnt : int
        The rows that the model had been through, from any input and over all passes.
    time : str or None
        When it was saved, in ISO 8601. A plain run leaves this out, so as to give the same bytes.
    files : tuple of FileRecord
        The files that were learnt, each with its `name` and `rows`.
    is_provisional : bool
        Whether a slow stream had yet to fill the sample, so that the columns may still change.
    """

    rows: Count = 0
    rows_learnt: Count = 0
    time: str | None = None
    files: tuple[FileRecord, ...] = ()
    is_provisional: bool = False
    log_bytes: Count | None = None  # of the predictions for those rows
    command: str = ""  # a hash of the command line that kept `first_rows`
    first_rows: bytes = b""  # all of the stream so far, while a restart needs it for the sample
    arrivals: tuple[tuple[Count, Finite], ...] = ()  # of those, as `Arrivals.marks`

    def get_state(self, keeps_rows: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        about = to_builtins(structs.replace(self, first_rows=b""))
        return about, {"first_rows": self.first_rows} if self.first_rows and keeps_rows else {}

    @classmethod
    def from_state(cls, about: Any, file: ModelFile) -> Self:
        first_rows = bytes(file.read("first_rows")) if "first_rows" in file else b""
        return structs.replace(convert(about, cls), first_rows=first_rows)
