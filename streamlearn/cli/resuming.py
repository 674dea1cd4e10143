"""`train --resume`: the model to go on from, the input that is still new, and the place to record.

A command line that resumes its own output is a restart. Its first run has no model to load.
"""

import argparse
import sys
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from streamlearn.atomic_write import is_same_file, local_path
from streamlearn.errors import SettingsError
from streamlearn.io.file_records import FileRecord, recognised
from streamlearn.io.locations import Location
from streamlearn.io.source import Source
from streamlearn.messages import counted, listed, with_article, without_secrets
from streamlearn.models.base.columns import KINDS as COLUMN_KINDS
from streamlearn.models.base.loading import load
from streamlearn.models.base.table import TableEstimator
from streamlearn.parameters import as_names
from streamlearn.registry import KINDS
from streamlearn.training.checkpoint import Checkpoint


def is_restartable(args: argparse.Namespace) -> bool:
    return bool(args.resume) and is_same_file(args.resume, args.output)


def resumed_model(args: argparse.Namespace) -> TableEstimator | None:
    """Load the model of --resume, unless this is the first start of a restartable command."""
    try:
        model = load(args.resume) if args.resume else None
    except FileNotFoundError:
        if not is_restartable(args):
            raise
        return None
    if model is None:
        return None
    name, kind = without_secrets(args.resume), with_article(type(model).__name__)
    is_supervised = isinstance(model, TableEstimator) and model.is_supervised
    if not is_supervised or "warm_start" not in model.get_params():
        why = model.refusals.get("resume", "") if isinstance(model, TableEstimator) else ""
        raise SettingsError(f"{name}: train cannot go on from {kind}{why and ', since ' + why}")
    family, task = KINDS[model.kind()].family, "classify" if model.is_classifier else "regress"
    if args.model not in (None, family) or args.task not in (None, task):
        raise SettingsError(
            f"--task and --model come from the model that is resumed, and {name} is {kind}"
        )
    return model.set_params(warm_start=True)  # type: ignore[no-any-return]


def with_earlier_columns(model: TableEstimator, params: dict[str, Any]) -> dict[str, Any]:
    """An option such as --categorical names more columns, beside those that the model has had."""
    earlier = model.get_params()
    return params | {
        name: list(dict.fromkeys([*as_names(earlier[name]), *params[name]]))
        for name in COLUMN_KINDS.keys() & params.keys() & earlier.keys()
    }


class Bookmark:
    """Follows a run through its input, and says what each checkpoint is to record of that.

    Attributes
    ----------
    earlier : Checkpoint
        That of the resumed model, or an empty one.
    source : Source or None
        What the model is learning from. It is None on a cluster, where no place is kept.
    is_following : bool
        Whether each row that has been read has been learnt too.
    is_finished : bool
    lines_reached : int
        Of a stream that is being read again from its start, the lines that it had come to.
    """

    def __init__(self, args: argparse.Namespace, model: TableEstimator | None) -> None:
        self.earlier = (model.checkpoint_ if model else None) or Checkpoint()
        self.is_restartable = is_restartable(args)
        self.source: Source | None = None
        self.is_following = self.is_finished = False
        self.lines_reached = 0
        self._is_first_start = model is None
        self._named = {without_secrets(local_path(path)) for path in args.data}
        self._is_live = self.is_restartable or bool(args.checkpoint_every)
        self._others = list(self.earlier.files)  # which this run leaves as they are
        self._records: dict[int, FileRecord] = {}  # by the place of their files in the source

    @property
    def log_place(self) -> int | None:
        """Where the predictions of replayed rows would begin, or None if none can be replayed."""
        if not self.is_restartable:
            return None
        return 0 if self._is_first_start else self.earlier.log_bytes

    def start_again(self, n_lines: int) -> None:
        """The run will begin with the lines that the earlier checkpoint has kept."""
        self.earlier, self.lines_reached = replace(self.earlier, rows=0), n_lines

    def has_folders(self, source: Source) -> bool:
        """Return whether any of the files were found in a folder or by a glob."""
        return any(file.size and file.name not in self._named for file in source.files)

    def unlearnt(self, source: Source) -> Source | None:
        """Return the rest of the input, without what the model has learnt, if there is any.

        A file that is named, and was learnt to its end, is learnt again as asked.
        """
        if not (self.is_restartable or self.earlier.files or self.has_folders(source)):
            return source
        known = recognised(source.files, self.earlier.files, self._named)
        used = set(map(id, known.values()))
        self._others = [record for record in self.earlier.files if id(record) not in used]
        files: list[Location] = []
        again = []
        for index, file in enumerate(source.files):
            record = known.get(index)
            if record and record.is_finished and file.name in self._named:
                again.append(file.name)
                record = None
            if record and record.is_finished and record.size == file.size:
                self._others.append(replace(record, name=file.name))
                continue
            rows_done = record.rows if record else 0
            if file.size:
                self._records[len(files)] = replace(FileRecord.of(file), rows=rows_done)
            files.append(file._replace(rows_done=rows_done))
        if again:
            advice = "to learn each file once, name its folder or quote the glob"
            print(f"warning: learning {listed(again, 3)} again; {advice}", file=sys.stderr)
        if not files:
            return None
        rest = source.with_files(files)
        if n_old := len(source.files) - len(files):
            rest.notes.append(f"left out {counted(n_old, 'file')} that the model had learnt")
        return rest

    def follow(self, source: Source) -> None:
        """Begin to read a source, which may be the same stream from its start again."""
        self.lines_reached = max(self.lines_reached, self.lines_read())
        self.source, self.is_following = source, False

    def is_behind(self) -> bool:
        return bool(self.source) and not self.is_finished and self.lines_read() < self.lines_reached

    def lines_read(self) -> int:
        """Return the lines that have been read of the first input, with any header."""
        return self.source.rows_read[0] + self.source.header_lines[0] if self.source else 0

    def checkpoint(self, rows_learnt: int, **others: Any) -> Checkpoint | None:
        """Return the record for a model that is saved now, or None if there is nothing to say.

        In the middle of shuffled passes no row is done with, so the place is that of the start.
        """
        source, rows, records = self.source, self.earlier.rows, dict(self._records)
        has_stream = bool(source and source.is_stream)
        if not (has_stream or records or self._is_live or self.earlier != Checkpoint()):
            return None
        if source and (self.is_following or self.is_finished):
            counts = source.rows_read
            rows += sum(n for n, file in zip(counts, source.files, strict=True) if not file.size)
            last = max((index for index, count in enumerate(counts) if count), default=0)
            for index, record in records.items():
                n_rows, is_past = max(record.rows, counts[index]), self.is_finished or index < last
                records[index] = replace(record, rows=n_rows, is_finished=is_past)
        begun = [record for record in records.values() if record.rows or record.is_finished]
        has_time = self._is_live or not self.is_finished
        time = datetime.now(UTC).isoformat(timespec="milliseconds") if has_time else None
        return Checkpoint(rows, rows_learnt, time, (*self._others, *begun), **others)
