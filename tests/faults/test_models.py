"""No command or learner takes a damaged model."""

import random
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn.errors import ModelFileError
from tests.faults.commands import each_command

pytestmark = pytest.mark.usefixtures("with_samples")


def damaged(content, n_places):
    """Cut short, and with a bit flipped, at both ends and at random places."""
    for place in [0, 9, len(content) - 1, *random.Random(0).sample(range(len(content)), n_places)]:
        yield content[:place]
        yield content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :]


@each_command(lambda command: "out.sl" in command.outputs)
def test_f15_f16_p04_a_model_of_any_kind_is_refused_wherever_it_is_damaged(command):
    for content in damaged(Path(f"{command.name}.sl").read_bytes(), 40):
        Path("model").write_bytes(content)
        with pytest.raises(ModelFileError, match=r"^model: "):
            sl.load("model")


@each_command(lambda command: command.models)
def test_f15_f16_f17_a_command_names_the_model_that_it_cannot_load(command):
    for name in command.models:
        whole = Path(name).read_bytes()
        for content in [b"", b"1 | some text\n", *list(damaged(whole, 1))[-2:]]:
            Path(name).write_bytes(content)
            assert f"{name}: cannot load" in command.refusal()
        Path(name).write_bytes(whole)


@each_command(lambda command: command.models)
def test_f70_a_model_of_the_wrong_kind_is_refused(command):
    other = "forecast.sl" if command.words[0] != "forecast" else "linear.sl"
    assert other in command.refusal(command.renamed(command.models[0], other))
