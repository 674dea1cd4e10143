"""What is said once a model is trained."""

import sys

from streamlearn.cli.metrics import metric_lines
from streamlearn.cli.progress import Display
from streamlearn.messages import quoted
from streamlearn.training.job import Summary


def report_summary(summary: Summary, display: Display, ending: str) -> None:
    if figures := summary.figures:
        positive = f", with {quoted(name)} as positive" if (name := figures.get("positive")) else ""
        display.note(f"\nOn {summary.tested_on} ({figures['rows']:,}){positive}:")
        display.note("\n".join(metric_lines(figures)) + "\n")
    passes = f"{summary.passes} pass{'es' * (summary.passes > 1)}"
    display.note(f"learnt {summary.rows:,} rows in {passes}, {ending}")
    if summary.unlabelled_rows:
        print(f"rows without a label, not learnt: {summary.unlabelled_rows:,}", file=sys.stderr)
