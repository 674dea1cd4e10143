"""Runs one target under libFuzzer: `python -m fuzz TARGET [libFuzzer's flags]`.

A target is a module with `seeds()`, which gives sound inputs, and `check(data)`, which raises
unless the outcome is a result or a StreamlearnError. Start it through fuzz/run.
"""

import sys
from importlib import import_module
from pathlib import Path

import atheris

name, *arguments = sys.argv[1:]
with atheris.instrument_imports(include=["streamlearn"]):
    target = import_module(f"fuzz.{name}")
    corpus = Path("corpus", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)
        target.check(seed)  # which also makes the imports that wait for first use

flags = ["-timeout=20", "-rss_limit_mb=3000", "-malloc_limit_mb=1000", "-print_final_stats=1"]
if all(argument.startswith("-") for argument in arguments):  # else they name inputs to replay
    arguments.append(str(corpus))
mutate = getattr(target, "mutate", None)
options = {"custom_mutator": lambda *given: mutate(*given, atheris.Mutate)} if mutate else {}
atheris.Setup([sys.argv[0], *flags, *arguments], target.check, **options)
atheris.Fuzz()
