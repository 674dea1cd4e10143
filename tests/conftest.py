import os
import signal
from pathlib import Path

import pytest

from streamlearn.messages import speak_of_flags


@pytest.fixture(autouse=True)
def python_messages():
    """A command that an earlier test ran in this process has made messages name flags."""
    speak_of_flags(False)


@pytest.fixture(scope="session")
def shared():
    """The folder that holds data/, cases/ and vw-suite/."""
    folder = os.environ.get("STREAMLEARN_TEST_DATA")
    if not folder:
        pytest.skip("STREAMLEARN_TEST_DATA does not name the folder of public test data")
    return Path(folder).resolve()


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A client of two one-thread worker processes on loopback. One that dies is replaced."""
    from tests.common.cluster import local_cluster

    with local_cluster(2, tmp_path_factory.mktemp("workers")) as client:
        yield client


def pytest_configure():
    # A shell starts background jobs deaf to Ctrl-C, and the tests that send it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
