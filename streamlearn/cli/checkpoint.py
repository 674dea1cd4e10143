"""`streamlearn checkpoint`: where in its input a saved model stands."""

import json
from collections.abc import Sequence

from streamlearn.cli.sources import Parser
from streamlearn.models.base.loading import load
from streamlearn.models.base.table import TableEstimator
from streamlearn.training.checkpoint import Checkpoint

EXAMPLES = """\
streamlearn checkpoint live.sl
streamlearn checkpoint live.sl --rows"""


def main(argv: Sequence[str]) -> None:
    description = "Show how far train had come in its input when it saved a model, as JSON."
    parser = Parser("checkpoint", "MODEL", description, EXAMPLES)
    parser.add_argument("model", metavar="MODEL", help="a file that train has saved")
    help = "print only the rows taken from streams, or 0 if the model does not exist yet"
    parser.add_argument("--rows", action="store_true", help=help)
    args = parser.parse_args(argv)
    try:
        model = load(args.model)
    except FileNotFoundError:
        if not args.rows:
            raise
        print(0)
        return
    if not (isinstance(model, TableEstimator) and model.is_supervised):
        kind = type(model).__name__
        parser.error(f"{args.model} has no checkpoint, as train saves no model of its kind, {kind}")
    found = model.checkpoint_ or Checkpoint(rows_learnt=model.learner.rows_learnt)
    shown = {
        name: getattr(found, name) for name in ("rows", "rows_learnt", "time", "is_provisional")
    }
    shown["files"] = [
        {"name": file.name, "rows": file.rows, "is_finished": file.is_finished}
        for file in found.files
    ]
    print(found.rows if args.rows else json.dumps(shown, indent=2))
