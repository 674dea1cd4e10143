"""Every command and learner, as a line to run. A new one joins all the shared tests by a line.

In a line, `d.*` is a file of `SAMPLES`, `out.*` is an output, and `NAME.sl` is the model that the
line called NAME writes to `out.sl`.
"""

import os
import random
from pathlib import Path

import pytest

import streamlearn as sl
from tests.common import vw_data
from tests.faults.process import run

LINES = {
    "vw": "vw d.vw -f out.sl -p out.txt --export_vw out.bin --passes 2 --holdout_off -b 10",
    "vw-test": "vw d.vw -t -i vw.sl -p stdout",
    "vw-bfgs": "vw d.vw --bfgs --passes 3 -b 10 --l2 1 --holdout_off -f out.sl",
    "linear": "train d.csv --label y -o out.sl --passes 1 --no-shuffle --bits 10",
    "regression": "train d.csv --label price -o out.sl --bits 10",
    "kernel": "train d.csv --label y --kernel rbf --landmarks 20 -o out.sl --passes 2 --bits 10",
    "newton": "train d.csv --label y --optimizer newton -o out.sl --coefficients out.csv",
    "bayes": "train d.csv --label y --model bayes --half-life=999 -o out.sl",
    "tree": "train d.csv --label y --model tree -o out.sl",
    "forest": "train d.csv --label price --model forest --trees 3 -o out.sl",
    "boosting": "train d.csv --label y --model boosting --trees 3 -o out.sl",
    "online-forest": "train d.csv --label y --model online-forest --passes 2 -o out.sl",
    "factor": "train d.csv --label price --model factor --user visits --item shop -o out.sl",
    "neural": "train d.csv --label y --model neural --units 8 --passes 2 -o out.sl",
    "recommend": "recommend factor.sl d.csv --top 2 -o out.csv",
    "recommend-seen": "recommend factor.sl --user 3 --seen d.csv",
    "resume": "train d.csv --resume linear.sl -o out.sl",
    "checkpoint": "checkpoint linear.sl",
    "predict": "predict linear.sl d.csv --keep price",
    "predict-bayes": "predict bayes.sl d.csv -o out.csv",
    "predict-boosting": "predict boosting.sl d.csv",
    "predict-cluster": "predict cluster.sl d.csv",
    "evaluate": "evaluate regression.sl d.csv --report out.html",
    "describe": "describe d.csv --json --report out.html",
    "explain": "explain linear.sl --without-names out.sl",
    "explain-tree": "explain tree.sl -o out.txt",
    "explain-boosting": "explain boosting.sl d.csv",
    "explain-rows": "explain linear.sl d.csv -o out.csv",
    "tune": "tune d.csv --label y --grid l2=0,0.1 --folds 2 --bits 10 -o out.sl",
    "merge": "merge linear.sl resume.sl -o out.sl",
    "cluster": "cluster d.csv -k 2 -o out.sl --centres out.csv --json",
    "cluster-resume": "cluster d.csv --resume cluster.sl --json",
    "neighbors": "neighbors d.csv --queries queries.csv -k 2 --keep shop -o out.csv",
    "neighbors-model": "train d.csv --label y --model neighbors -o out.sl",
    "anomalies": "anomalies d.csv --top 5 --keep shop -o out.csv",
    "anomalies-online": "anomalies d.csv --online --keep shop --save out.sl",
    "bandit": "bandit d.csv --action shop --reward visits --probability 0.3 --bits 8 -o out.sl",
    "evaluate-bandit": "evaluate bandit.sl d.csv --probability 0.3",
    "rules": "rules d.csv --support 0.1 -o out.csv --itemsets out.txt",
    "forecast": "forecast d.csv --column price --order 1,0,0 --season 1 --save out.sl",
    "forecast-plot": "forecast --resume forecast.sl -o out.csv --plot out.png",
}
# The same jobs in Python, each as a function of its data's path.
CALLS = {
    "linear": lambda path: sl.LinearClassifier(bits=10).fit(path, label="y"),
    "regression": lambda path: sl.LinearRegressor(names=False).partial_fit(path, label="price"),
    "bayes": lambda path: sl.NaiveBayes(half_life=999).fit(path, label="y"),
    "boosting": lambda path: sl.BoostingClassifier(trees=3).fit(path, label="y"),
    "cluster": lambda path: sl.KMeans(2).fit(path),
    "forecast": lambda path: sl.ARIMA((1, 0, 0), season=1).fit(path, column="price"),
    "predict": lambda path: sl.load("linear.sl").predict_proba(path).tolist(),
    "evaluate": lambda path: sl.evaluate(sl.load("linear.sl"), path)["confusion"],
    "rules": lambda path: list(sl.rules(path)),
    "read": lambda path: [price for batch in sl.read(path) for price in batch["price"].tolist()],
}


def _table():
    rng = random.Random(0)
    yield "shop,price,visits,y\n"
    for _ in range(120):
        price, shop = rng.gauss(50, 9), rng.choice(["north", "süd", "west"])
        label = "yes" if rng.gauss(price, 9) > 50 else "no"
        yield f"{shop},{price:.2f},{rng.randint(0, 9)},{label}\n"


SAMPLES = {"d.vw": "".join(vw_data.rows(120)).encode(), "d.csv": "".join(_table()).encode()}
OLD = b"an earlier result"


class Command:
    def __init__(self, name):
        self.name, self.words = name, LINES[name].split()
        self.data = next((word for word in self.words if word in SAMPLES), None)
        self.outputs = [word for word in self.words if word.startswith("out.")]
        self.models = [w for w in self.words if w.endswith(".sl") and w not in self.outputs]

    def renamed(self, old, new):
        return [new if word == old else word for word in self.words]

    def result(self, words=None, **options):
        """What a run that must succeed prints and writes."""
        done = run(words or self.words, **options)
        assert done.status == 0, done.stderr
        written = [Path(name).read_bytes() for name in self.outputs if os.path.isfile(name)]
        return [done.stdout, *written]

    def refusal(self, words=None, **options):
        """The message of a run that must fail, and leave every file as it was."""
        self.write_old_outputs()
        before = files()
        done = run(words or self.words, **options)
        assert done.status in (1, 2), done.stderr
        assert {name: data for name, data in files().items() if name != "out.partial.sl"} == before
        return done.stderr[done.stderr.index("streamlearn: ") :]

    def write_old_outputs(self):
        for name in self.outputs:
            Path(name).write_bytes(OLD)


COMMANDS = {name: Command(name) for name in LINES}


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_samples():
    for name, content in SAMPLES.items():
        Path(name).write_bytes(content)
    Path("queries.csv").write_bytes(SAMPLES["d.csv"])
    for command in COMMANDS.values():
        if "out.sl" in command.outputs:
            command.result()
            os.rename("out.sl", f"{command.name}.sl")
    for path in Path().glob("out.*"):
        path.unlink()


def each_command(condition=lambda command: True):
    chosen = {name: command for name, command in COMMANDS.items() if condition(command)}
    return pytest.mark.parametrize("command", chosen.values(), ids=chosen)


def each_output():
    pairs = {f"{c.name}:{name}": (c, name) for c in COMMANDS.values() for name in c.outputs}
    return pytest.mark.parametrize(("command", "output"), pairs.values(), ids=pairs)


def each_call():
    return pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
