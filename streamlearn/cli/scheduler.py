"""`--scheduler`, for the commands that can work on a Dask cluster."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from streamlearn.cli.sources import open_source, read_options
from streamlearn.distributed import connect
from streamlearn.errors import SettingsError
from streamlearn.io.source import Source


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Dask (the workers read the inputs, which may be globs)")
    add.add_argument("--scheduler", metavar="ADDRESS", help="such as tcp://10.0.0.1:8786")
    add.add_argument("--shards", type=int, metavar="N", help="(one for each worker thread)")


def refuse_on_cluster(args: argparse.Namespace, *flags: str) -> None:
    for flag in flags:
        if args.scheduler and getattr(args, flag[2:].replace("-", "_")):
            raise SettingsError(f"{flag} does not work with --scheduler")


def open_anywhere(args: argparse.Namespace, expected: Sequence[str], stack: ExitStack) -> Any:
    """Open the inputs, as a `Source` or a `ClusterSource`."""
    if args.scheduler is None:
        if args.shards is not None:
            raise SettingsError("--shards needs --scheduler")
        return open_source(args, expected)
    client = stack.enter_context(connect(args.scheduler))
    from streamlearn.distributed.opening import cluster_source

    source = cluster_source(client, args.data, read_options(args), expected, args.shards)
    return stack.enter_context(source)


def open_beside(source: Any, path: str, expected: Sequence[str], stack: ExitStack) -> Any:
    """Open another input with the same columns and options, on the same cluster if any."""
    expected = [*expected, *source.on_sample(_names)]
    if isinstance(source, Source):
        return Source(path, source.options, expected)
    from streamlearn.distributed.opening import cluster_source

    return stack.enter_context(cluster_source(source.client, path, source.options, expected))


def _names(source: Source) -> list[str]:
    return source.sample().names
