import re
import shutil

import pytest

from tests.faults import commands

SITUATIONS = {"f": ("faults", 79), "p": ("faults of libraries", 11), "r": ("reported bugs", 27)}


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        commands.write_samples()
    return folder


@pytest.fixture
def with_samples(samples, in_tmp):
    shutil.copytree(samples, in_tmp, dirs_exist_ok=True)


def pytest_terminal_summary(terminalreporter):
    def covered(*outcomes):
        reports = [r for outcome in outcomes for r in terminalreporter.stats.get(outcome, [])]
        names = [r.nodeid.partition("::")[2] for r in reports if "faults/" in r.nodeid]
        return set(re.findall(r"(?<=[_\[-])[fpr]\d\d(?![a-z\d])", " ".join(names)))

    safe = covered("passed") - covered("failed", "error")
    for letter, (title, count) in SITUATIONS.items():
        if found := sum(number[0] == letter for number in safe):
            terminalreporter.write_line(f"{title}: {found} of {count} safe")
