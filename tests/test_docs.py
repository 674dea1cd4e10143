"""Every command and snippet of the manual runs, and prints what its page shows.

A page's blocks run in order, in an empty folder with a copy of examples/ and whatever inputs of
doc_inputs.py the page names. Its Python blocks share their variables. In the output of a
`console` or `pycon` block, `...` stands for any text.
"""

import argparse
import doctest
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest

from benchmarks import __main__ as benchmarks
from streamlearn.cli import COMMANDS
from streamlearn.cli import _dispatch as main
from streamlearn.vw import flags
from tests.common import doc_inputs
from tests.common.command import COMMAND, ENV, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The examples of the API reference are those of the docstrings, which run as doctests.
HANDWRITTEN = [page for page in PAGES if page.name != "api.md"]
FENCE = re.compile(r"^ *```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)
LENIENCE = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

# A shell command or a Python block that holds one of these is left out.
NOT_RUN = {
    "pip install": "it installs packages",
    ".ci/": "it builds the package and runs tests",
    "python -m benchmarks": "it takes over an hour, and further peers",
    "spark_job.py": "it needs Spark and Java",
    "spark.sparkContext": "it needs Spark and Java",
}

# What runs in place of a remote machine, a fixed port, an endless pipe or an installation.
STAND_INS = {
    r"tcp://10\.0\.0\.1:8786|\bADDRESS\b": "{scheduler}",
    r"s3://logs/2026/": "data/",
    r"(?<=['\" ])/data/": "data/",
    r"tail -f ": "cat ",
    r"kcat .* \|\n": "cat events.jsonl | ",
    r"vw (--daemon .*)--port 26542": r"streamlearn vw \1--port 0 --pid_file pid; kill $(cat pid)",
    r"uv run --no-dev ": "",
}
# What must not be left after that: an address off this machine, or a path outside the folder.
ELSEWHERE = re.compile(
    r"\w+://\S*|\b\d+(?:\.\d+){3}\b|--scheduler[ =]\S+|Client\(\S*|(?<=['\" =])~?/\w\S*"
)
SHELL_START = f"""set -e -o pipefail; shopt -s expand_aliases
streamlearn() {{ {shlex.join(COMMAND)} "$@"; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
"""


def blocks(page):
    """Yield the place, language and text of each fenced block."""
    text = page.read_text()
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield f"{page.name}:{line}", found[1], dedent(found[2])


def runs(code):
    return not any(mark in code for mark in NOT_RUN)


def made_local(code, request):
    for pattern, stand_in in STAND_INS.items():
        if re.search(pattern, code):
            if "{scheduler}" in stand_in:
                stand_in = request.getfixturevalue("client").scheduler.address
            code = re.sub(pattern, stand_in, code)
    elsewhere = [place for place in ELSEWHERE.findall(code) if "127.0.0.1" not in place]
    assert not elsewhere, f"{elsewhere} needs an entry in STAND_INS"
    return code


def shell(script):
    done = subprocess.run(
        ["bash", "-c", SHELL_START + script],
        input="",
        capture_output=True,
        text=True,
        env=ENV,
        timeout=300,
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def run_sh(code, variables):
    shell("\n".join(filter(runs, code.replace("\\\n", "").splitlines())))


def run_console(code, variables):
    before, *steps = re.split(r"^\$ ", code.replace("\\\n", ""), flags=re.MULTILINE)
    assert not before, "a console block starts with $"
    for step in filter(runs, steps):
        command, _, shown = step.partition("\n")
        printed = shell(command)
        if shown:
            assert doctest.OutputChecker().check_output(shown, printed, LENIENCE), printed


def run_python(code, variables):
    if runs(code):
        exec(code, variables)


def run_pycon(code, variables):
    session = doctest.DocTestParser().get_doctest(code, {}, "pycon", None, 0)
    session.globs = variables
    result = doctest.DocTestRunner(verbose=False, optionflags=LENIENCE).run(
        session, clear_globs=False
    )
    assert result.attempted
    assert not result.failed


def refuse_commands(code, variables):
    assert not re.search(r"^(\$|>>>|streamlearn|import) ", code, re.MULTILINE), "this is not text"


RUNNERS = {
    "sh": run_sh,
    "console": run_console,
    "python": run_python,
    "pycon": run_pycon,
    "text": refuse_commands,
}


@pytest.mark.parametrize(
    "page", [p for p in HANDWRITTEN if any(blocks(p))], ids=lambda page: page.stem
)
@pytest.mark.slow
def test_the_examples_of_a_page_run(page, in_tmp, request):
    shutil.copytree(ROOT / "examples", "examples")
    doc_inputs.write_files(named_in="".join(code for _, _, code in blocks(page)))
    variables = doc_inputs.variables(page.stem)
    # A page's client would stay Dask's default for later tests.
    request.addfinalizer(lambda: "client" in variables and variables["client"].close())
    for place, language, code in blocks(page):
        print("running", place)
        assert language in RUNNERS, f"{place}: mark the block as one of {', '.join(RUNNERS)}"
        if language != "text":
            code = made_local(code, request)
        RUNNERS[language](code, variables)


def test_every_exception_is_still_needed():
    code = "".join(code for page in HANDWRITTEN for _, _, code in blocks(page))
    assert [mark for mark in NOT_RUN if mark not in code] == []
    assert [pattern for pattern in STAND_INS if not re.search(pattern, code)] == []


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """Return the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    repeats = [names[:i].count(name) for i, name in enumerate(names)]
    return [f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)]


def links(page):
    """Yield the file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {target for target, _ in links(readme)}


def test_the_api_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    if generated != (ROOT / "docs/api.md").read_text():
        pytest.fail("docs/api.md is out of date. To regenerate it, run: python docs/make_api.py")


def test_every_mark_of_a_benchmark_is_well_formed():
    for page in benchmarks.PAGES:
        for line in re.findall(r"^<!--.*\n", page.read_text(), re.MULTILINE):
            mark = re.fullmatch(benchmarks.MARK, line)
            assert mark, f"{line} should be <!-- NAME 1 --> or <!-- NAME 1: PATTERN -->"
            assert (ROOT / "benchmarks" / f"{mark['name']}.py").exists()


def test_a_mark_selects_a_table_and_its_rows():
    output = "| a |\n|---|\n| 1 |\n\n| b |\n|---|\n| 2 |\n| 3 |\n"
    page = "<!-- vw 2: 3 -->\n{}\n<!-- trees 1 -->\n| kept |\n"
    written = benchmarks.with_tables(page.format("| old |\n"), "vw", output)
    assert written == page.format("| b |\n|---|\n| 3 |\n")
    with pytest.raises(SystemExit, match="no row"):
        benchmarks.with_tables("<!-- vw 1: 3 -->\n", "vw", output)


def parser_of(command, monkeypatch):
    shown = []
    monkeypatch.setattr(argparse.ArgumentParser, "print_help", lambda parser: shown.append(parser))
    with pytest.raises(SystemExit):
        main([command, "--help"])
    return shown[0]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_describes_every_option(command, monkeypatch):
    assert [
        action.dest for action in parser_of(command, monkeypatch)._actions if not action.help
    ] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_whose_options_parse(command, monkeypatch):
    text = parser_of(command, monkeypatch).format_help()
    _, examples = re.split(r"^examples:$", text, flags=re.MULTILINE)
    calls = [shlex.split(call) for call in re.findall(r"streamlearn ([^|>\n]+)", examples)]
    assert command in [name for name, *_ in calls]
    for name, *words in calls:
        parse = flags.parse if name == "vw" else parser_of(name, monkeypatch).parse_intermixed_args
        parse(words)
