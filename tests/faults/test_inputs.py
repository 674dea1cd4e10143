"""Every command reads a file as people save it, or else stops, says why, and loses nothing."""

import gzip
import json
import os
import pickle
import re
import threading
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn import cli
from streamlearn.errors import BadRowError, DataError
from tests.faults.commands import COMMANDS, SAMPLES, each_call, each_command

pytestmark = pytest.mark.usefixtures("with_samples")
each_reader = each_command(lambda command: command.data)
each_table_reader = each_command(lambda command: command.data == "d.csv")


def cells(change, separator=b","):
    """Changes the cells of each row of the table, but for the header."""

    def changed(text):
        header, *rows = (line.split(b",") for line in text.splitlines())
        return b"".join(separator.join(row) + b"\n" for row in [header, *map(change, rows)])

    return changed


def with_line(line):
    """Makes it line 61."""
    return lambda text: b"".join([*text.splitlines(True)[:60], line, *text.splitlines(True)[60:]])


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]


def with_windows_lines(text):
    return text.replace(b"\n", b"\r\n")


HARMLESS = {
    "f38-gzip": gzip.compress,
    "f38-utf16": lambda text: text.decode().encode("utf-16"),
    "f39-f40-f72-p07-bom-crlf": lambda text: b"\xef\xbb\xbf" + with_windows_lines(text),
    "f41-f77-blank-lines": lambda text: with_line(b"\n\n")(text).rstrip(),
}
HARMLESS_IN_TABLES = {
    "f42-cr": lambda text: text.replace(b"\n", b"\r"),
    "f45-latin1": lambda text: text.decode().encode("latin-1"),
    "f74-quotes-spaces": cells(lambda row: [row[0], b'"%s"' % row[1], row[2] + b" ", row[3]]),
    "f74-f78-semicolons": cells(lambda row: [cell.replace(b".", b",") for cell in row], b";"),
    "f79-joined": with_line(SAMPLES["d.csv"].splitlines(True)[0]),
}
DAMAGE = {
    "f34-empty": (lambda text: b"", "no row"),
    "f36-p03-cut-gzip": (lambda text: gzip.compress(text)[:-300], "cut short"),
    "f37-flipped-gzip": (lambda text: flipped(gzip.compress(text), 400), "damaged"),
}
BAD_ROWS = {
    "f47-nuls": (bytes(9) + b"1 |a w1\n", bytes(9) + b"west,12,3,no\n"),
    "f50-f74-units": (b"1 |a w:12kg\n", b"west,12kg,3,no\n"),
    "f57-f59-infinite": (b"1 |a w:inf\n", b"west,inf,3,no\n"),
    "f77-p09-short": (b"1 |a w: after\n", b"west,12\n"),
    "f77-p09-long": (b"1 2 3 4 5 |a w\n", b"west,12,3,no,5\n"),
}
clean_results = {}


def each(table):
    return pytest.mark.parametrize("way", table)


def unmarked(output):
    """A model remembers the decimal mark of its file, so drop that and the checksum."""
    if (start := output.find(b'{"__metadata__"')) < 0:
        return output
    at = start + int.from_bytes(output[start - 8 : start], "little")
    entries = json.loads(output[start:at])
    first, end = (at + offset for offset in entries["checksum"]["data_offsets"])
    return (output[:first] + output[end:]).replace(rb"decimal\": \",", rb"decimal\": \".")


def assert_harmless(command, change):
    if command.name not in clean_results:
        clean_results[command.name] = command.result()
    Path(command.data).write_bytes(change(SAMPLES[command.data]))
    assert list(map(unmarked, command.result())) == list(map(unmarked, clean_results[command.name]))


def test_every_command_is_in_the_table():
    assert {command.words[0] for command in COMMANDS.values()} == set(cli.COMMANDS)


@each_command()
def test_f33_a_missing_file_or_a_misspelt_option_is_named(command):
    assert "--quite" in command.refusal([*command.words, "--quite"])
    for name in filter(None, [command.data, *command.models]):
        assert "absent: No such file" in command.refusal(command.renamed(name, "absent"))


@each_reader
def test_f35_piped_data_is_read(command):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[SAMPLES[command.data]]).start()
    piped = command.result(command.renamed(command.data, "-"), stdin="pipe")
    assert piped == command.result(command.renamed(command.data, "-"), stdin=command.data)
    assert list(map(bool, piped)) == list(map(bool, command.result()))


@each(HARMLESS)
@each_reader
def test_a_file_saved_another_way_gives_the_same_result(command, way):
    assert_harmless(command, HARMLESS[way])


@each(HARMLESS_IN_TABLES)
@each_table_reader
def test_a_table_saved_another_way_gives_the_same_result(command, way):
    if "--keep" in command.words and "semicolons" in way:  # kept cells stay as they were written
        command = COMMANDS["predict-bayes"]
    assert_harmless(command, HARMLESS_IN_TABLES[way])


@each(DAMAGE)
@each_reader
def test_a_damaged_file_is_refused(command, way):
    change, words = DAMAGE[way]
    if way == "f34-empty" and "-t" in command.words:  # as in VW, no lines get no answers
        Path(command.data).write_bytes(b"")
        assert command.result() == [b""]
        return
    Path(command.data).write_bytes(change(SAMPLES[command.data]))
    assert re.search(f"{command.data}: .*{words}", command.refusal())


@each(BAD_ROWS)
@each_reader
def test_a_bad_row_is_located(command, way):
    line = BAD_ROWS[way][command.data == "d.csv"]
    Path(command.data).write_bytes(with_line(line)(SAMPLES[command.data]))
    is_stray_price = line.startswith((b"west,12kg", b"west,inf"))
    if command.name == "describe" and is_stray_price:  # its job is to show stray cells
        assert b"d.csv:61" in command.result()[0]
    elif command.words[0] == "recommend" and is_stray_price:  # it reads only users and items
        assert b"visits,rank,shop,prediction" in b"".join(command.result())
    else:
        assert f"{command.data}:61:" in command.refusal()


@pytest.mark.parametrize("line", ['{"a": 1}', "1 3:4", "1 | a", "1,2"])
@pytest.mark.parametrize("after", ["\n", ""])
def test_f47_a_hole_that_a_crash_left_is_no_blank_line_in_any_format(line, after):
    Path("rows").write_text(f"{line}\n" * 60 + "\0" * 20 + f"{after}{line}\n")
    with pytest.raises(BadRowError, match="rows:61: found NUL"):
        sl.describe("rows")


@each_command(lambda command: command.data == "d.csv" and command.models)
def test_f68_f69_f70_a_model_finds_its_columns_by_name_or_says_which_it_lacks(command):
    assert_harmless(
        command,
        lambda text: b"\n".join(b",".join(line.split(b",")[::-1]) for line in text.splitlines()),
    )
    Path("d.csv").write_bytes(SAMPLES["d.csv"].replace(b"visits", b"calls"))
    assert "no column 'visits'" in command.refusal()


@each(HARMLESS | HARMLESS_IN_TABLES)
@each_call()
def test_python_reads_the_same_files_alike(call, way):
    expected = pickle.dumps(call("d.csv"))
    Path("d.csv").write_bytes((HARMLESS | HARMLESS_IN_TABLES)[way](SAMPLES["d.csv"]))
    assert unmarked(pickle.dumps(call("d.csv"))) == unmarked(expected)


@each(DAMAGE | BAD_ROWS)
@each_call()
def test_python_refuses_the_same_files(call, way):
    change, words = DAMAGE.get(way) or (with_line(BAD_ROWS[way][1]), "61:")
    Path("d.csv").write_bytes(change(SAMPLES["d.csv"]))
    with pytest.raises(DataError, match=f"d.csv:.*{words}"):
        call("d.csv")


@each_call()
def test_f33_python_names_a_missing_file(call):
    with pytest.raises(FileNotFoundError, match="absent"):
        call("absent")
