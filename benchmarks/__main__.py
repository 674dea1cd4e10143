"""Runs the benchmarks, each in a process of its own.

python -m benchmarks [--write] [NAME ...]

With --write, each table goes into the manual, below the next mark <!-- NAME -->.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PAGES = DOCS / "performance.md", DOCS / "scaling.md"
TABLE = r"(?:\|.*\n)+"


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
    tables, mark = re.findall(f"^{TABLE}", output, re.MULTILINE), f"<!-- {name} -->\n"
    if len(tables) != page.count(mark):
        raise SystemExit(f"{name} printed {len(tables)} tables; the page has {page.count(mark)}")
    return re.sub(f"{mark}(?:{TABLE})?", lambda _: mark + tables.pop(0), page)


def main():
    names = {
        name: page for page in PAGES for name in re.findall(r"<!-- (\w+) -->", page.read_text())
    }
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


main()
