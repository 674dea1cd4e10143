"""Runs the benchmarks, each in a process of its own.

python -m benchmarks [--write] [NAME ...]

The manual shows a selection of what they print, and --write brings it up to date. Below the mark
<!-- NAME 2 --> goes the second table that NAME prints, and below <!-- NAME 2: PATTERN --> only
those of its rows that match the regular expression.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PAGES = DOCS / "performance.md", DOCS / "distributed.md"
TABLE = r"(?:\|.*\n)+"
MARK = r"(?P<line><!-- (?P<name>\w+) (?P<number>\d+)(?:: (?P<pattern>.*))? -->\n)"


def output_of(name, options):
    command, lines = [sys.executable, "-m", f"benchmarks.{name}", *options], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        raise SystemExit(f"benchmarks.{name} failed")
    return "".join(lines)


def with_tables(page, name, output):
    tables = re.findall(f"^{TABLE}", output, re.MULTILINE)

    def refreshed(mark):
        if mark["name"] != name:
            return mark[0]
        if int(mark["number"]) > len(tables):
            raise SystemExit(f"{name} printed only {len(tables)} tables: {mark['line']}")
        header, rule, *rows = tables[int(mark["number"]) - 1].splitlines(keepends=True)
        shown = [row for row in rows if re.search(mark["pattern"] or "", row)]
        if not shown:
            raise SystemExit(f"{name} printed no row that matches {mark['line']}")
        return "".join([mark["line"], header, rule, *shown])

    return re.sub(f"{MARK}(?:{TABLE})?", refreshed, page)


def main():
    names = {mark["name"]: page for page in PAGES for mark in re.finditer(MARK, page.read_text())}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    for name in args.names or names:
        print(f"\n## {name}")
        chart = ["--chart", DOCS / "speed.svg"] * (args.write and name == "overview")
        output = output_of(name, chart)
        if args.write:
            names[name].write_text(with_tables(names[name].read_text(), name, output))


if __name__ == "__main__":
    main()
