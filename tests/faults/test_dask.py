"""On a cluster, a damaged input is refused as it is on one machine, and no input is overwritten."""

import re
from pathlib import Path

import pytest

from streamlearn.errors import DataError, SettingsError
from tests.common.tables import call
from tests.faults.commands import SAMPLES, each_command, files
from tests.faults.test_inputs import BAD_ROWS, DAMAGE, each, with_line

pytestmark = pytest.mark.usefixtures("with_samples")
each_distributed = each_command(
    lambda command: command.name in ("regression", "bayes", "cluster", "predict-bayes", "evaluate")
)


def refusal(client, words, error):
    before, words = files(), [word for word in words if not word.startswith("--half-life")]
    with pytest.raises(error) as raised:
        call(*words, "--scheduler", client.scheduler.address, "--shards", 3)
    assert files() == before
    return str(raised.value)


@each(DAMAGE | BAD_ROWS)
@each_distributed
@pytest.mark.slow
def test_a_damaged_file_or_a_bad_row_is_refused(client, command, way):
    change, words = DAMAGE.get(way) or (with_line(BAD_ROWS[way][1]), "61:")
    Path("d.csv").write_bytes(change(SAMPLES["d.csv"]))
    command.write_old_outputs()
    assert re.search(f"d.csv:.*{words}", refusal(client, command.words, DataError))


@each_distributed
def test_f29_an_output_that_a_glob_matches_is_refused(client, command):
    words = command.renamed(command.outputs[-1], "same.csv")
    Path("same.csv").write_bytes(SAMPLES["d.csv"])
    words = ["*.csv" if word == "d.csv" else word for word in words]
    assert "also an input" in refusal(client, words, SettingsError)
