"""`streamlearn vw`"""

from collections.abc import Sequence

from streamlearn.vw import flags, session


def main(argv: Sequence[str]) -> None:
    session.run(flags.parse(argv))
