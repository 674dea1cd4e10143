"""Runs the table commands in this process, and makes small tables for them."""

import csv
import json
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO

import numpy as np

from streamlearn.messages import speak_of_flags


def call(command, *args):
    """Returns what the command printed as text. Its errors are raised."""
    speak_of_flags()
    try:
        with redirect_stdout(StringIO()) as printed:
            import_module(f"streamlearn.cli.{command}").main(list(map(str, args)))
    finally:
        speak_of_flags(False)
    return printed.getvalue()


def train(data, *options, label="y", model="m.sl"):
    call("train", data, *(["--label", label] if label else []), "-o", model, *options)


def evaluate(data, *options, model="m.sl"):
    return json.loads(call("evaluate", model, data, "--json", *options))


def predict(data, *options, model="m.sl"):
    call("predict", model, data, "-o", "predicted.csv", *options)
    return read_rows("predicted.csv")


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def shoppers(count, seed=0, bias=0.0):
    """Rows whose label `y` follows a logistic model; the best accuracy is about 0.82."""
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=count), rng.integers(5, size=count)
    bought = rng.logistic(size=count) < 2 * x + shop - 2 + bias
    return [
        {"price": round(5000 + 1000 * a, 2), "shop": f"s{b}", "y": "yes" if y else "no"}
        for a, b, y in zip(x.tolist(), shop.tolist(), bought, strict=True)
    ]
