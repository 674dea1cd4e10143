"""`streamlearn vw`"""

from collections.abc import Sequence

from streamlearn.errors import SettingsError
from streamlearn.vw import flags, passes


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv)
    if given.keys() & {"daemon", "port", "pid_file"}:  # each of which starts VW's
        from streamlearn.vw import daemon

        daemon.run(given)
    elif stray := given.keys() & {"port_file", "bind"}:
        raise SettingsError(f"--{min(stray)} needs --daemon")
    else:
        passes.run(given)
