"""`streamlearn vw`"""

from collections.abc import Sequence

from streamlearn.errors import SettingsError
from streamlearn.vw import flags, passes
from streamlearn.vw.translate import DAEMON_FLAGS


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv)
    fits_exactly = "bfgs" in given and "testonly" not in given
    stray = given.keys() & {"mem", "termination", "no_bias_regularization"}
    if stray and "bfgs" not in given:
        raise SettingsError(f"--{min(stray)} needs --bfgs")
    if given.keys() & DAEMON_FLAGS:
        if fits_exactly:
            raise SettingsError("--bfgs needs all the rows, so a daemon cannot learn by it")
        from streamlearn.vw import daemon

        daemon.run(given)
    elif stray := given.keys() & {"port_file", "bind"}:
        raise SettingsError(f"--{min(stray)} needs --daemon")
    elif fits_exactly:
        from streamlearn.vw.bfgs import Bfgs

        passes.run(given, Bfgs)
    else:
        passes.run(given, passes.Passes)
