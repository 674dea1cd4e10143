"""`streamlearn bandit`: learn a policy from a log of decisions."""

import argparse
import sys
import time
from collections.abc import Sequence
from typing import Any

from streamlearn.atomic_write import check_writable, refuse_overlap
from streamlearn.cli.parameters import given_parameters
from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    LOG_COLUMNS,
    Parser,
    add_log_options,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.errors import SettingsError
from streamlearn.messages import counted, flag_of, printable, without_secrets
from streamlearn.models.bandits.estimator import Bandit
from streamlearn.models.base.loading import load

ABOUT = """\
Learn which action to take, in one pass over a log. Its other columns are the context.
To estimate the policy's reward, give `streamlearn evaluate` another log."""
EXAMPLES = """\
streamlearn bandit log.csv --action item --reward click --probability p -o policy.sl
streamlearn bandit today.jsonl --resume policy.sl -o policy.sl"""


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    parser = Parser("bandit", "DATA... -o FILE", ABOUT, EXAMPLES)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the policy to write")
    add("--resume", metavar="FILE", help="a policy to go on from")
    add("--quiet", action="store_true", help="print no progress")
    add_log_options(parser.add_argument_group("the log's columns (each named as its option is)"))
    add = parser.add_argument_group("the policy").add_argument
    for name, declared in Bandit.parameters.items():
        text, default = declared.help()
        add(
            flag_of(name),
            help=f"{text} ({default})" if default else text,
            **declared.domain.argument(),
        )
    add_source_options(parser)
    args = parser.parse_intermixed_args(argv)
    return args, given_parameters(args, Bandit.parameters)


def main(argv: Sequence[str]) -> None:
    began = time.monotonic()
    args, params = _parse(argv)
    if not isinstance(policy := load(args.resume) if args.resume else Bandit(), Bandit):
        raise SettingsError(f"{args.resume}: a {type(policy).__name__} is not a bandit")
    columns = {name: getattr(args, name) for name in LOG_COLUMNS}
    source = open_source(args, [name for name in columns.values() if isinstance(name, str)])
    refuse_overlap([source], [args.output])
    check_writable(args.output)
    earlier = policy.set_params(**params).n_rewards_
    with Display(args.quiet) as display:
        policy.fit(source, **columns, resume=True, progress=display.show).save(args.output)
    if not args.quiet:
        assert policy.policy_
        learnt = counted(policy.n_rewards_ - earlier, "decision")
        saved = f"{time.monotonic() - began:.1f} s; saved {without_secrets(args.output)}"
        lines = policy.policy_.rewards.contexts.encoder.schema.summary()
        print(*map(printable, [*lines, f"learnt {learnt}, {saved}"]), sep="\n", file=sys.stderr)
    report_skipped(source)
