"""The package keeps to the layers of docs/architecture.md, in every import wherever it stands."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/architecture.md").read_text()
LAYERS = re.findall(r"(?m)^\| `streamlearn/([^/`]+)/?` \|", PAGE)
FILES = [
    path.relative_to(ROOT)
    for suffix in ("py", "pyi", "pyx", "pxd")
    for path in (ROOT / "streamlearn").rglob(f"*.{suffix}")
]
DOORS = {"streamlearn", "streamlearn.__main__"}  # which lead to everything


class Import(NamedTuple):
    importer: str
    module: str
    name: str
    runs: bool  # or else it is only for the type checker


def module_of(path):
    return ".".join(path.with_suffix("").parts).removesuffix(".__init__")


MODULES = set(map(module_of, FILES))


def layer(module):
    place = module.partition(".")[2].partition(".")[0]
    is_folder = place and (ROOT / "streamlearn" / place).is_dir()
    return LAYERS.index(place if is_folder else "*.py")


def imports_in(path):
    text = (ROOT / path).read_text()
    if path.suffix in (".pyx", ".pxd"):
        lines = re.findall(r"(?m)^ *((?:from \S+ )?c?import (?:\([^)]*\)|.*))", text)
        text = "\n".join(lines).replace("cimport", "import")
    nodes = list(ast.walk(ast.parse(text)))
    guards = [n for n in nodes if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"]
    for_types = {node for guard in guards for node in guard.body}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
                module, _, name = (whole, "", "") if whole in MODULES else whole.rpartition(".")
                if module in MODULES:
                    runs = node not in for_types and path.suffix != ".pyi"
                    yield Import(module_of(path), module, name, runs)


IMPORTS = [each for path in FILES for each in imports_in(path)]


def test_the_page_has_a_row_for_each_folder():
    listed = set(re.findall(r"(?m)^\| `(streamlearn/[\w/]+)/` \|", PAGE))
    assert listed == {path.parent.as_posix() for path in FILES} - {"streamlearn"}


def test_imports_point_up_the_table():
    inner = [each for each in IMPORTS if each.importer not in DOORS]
    assert {layer(each.importer) for each in inner} == set(range(len(LAYERS)))
    assert not [each for each in inner if layer(each.module) > layer(each.importer)]


def test_no_modules_import_each_other():
    graph = TopologicalSorter()
    for each in IMPORTS:
        if each.runs and each.module != each.importer:
            graph.add(each.importer, each.module)
    order = list(graph.static_order())  # which raises, and names the modules, if there is a cycle
    assert order.index("streamlearn.errors") < order.index("streamlearn.cli")


def test_no_module_imports_a_private_name():
    assert not [each for each in IMPORTS if re.match(r"_(?!_)", each.name)]


def private_names(tree):
    """Those that a module defines, and those of any object that it uses."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute) and re.match(r"_(?!_)", node.attr):
            is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            (defined if is_own else used).add(node.attr)
    return defined, used


def test_no_module_uses_a_private_member_of_another():
    """Not even one that it inherits."""
    of_the_standard_library = {
        "_replace",
        "_asdict",
        "_fields",
        "_make",
        "_field_defaults",
        "_exit",
    }
    found = {}
    for path in FILES:
        if path.suffix == ".py":
            defined, used = private_names(ast.parse((ROOT / path).read_text()))
            found[str(path)] = used - defined - of_the_standard_library
    assert not {path: names for path, names in found.items() if names}
