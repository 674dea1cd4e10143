"""What `overview` times: each job as streamlearn does it, and as its fastest peer does.

Each contender runs in a process of its own, which so pays for no other's imports or memory:

python -m benchmarks.jobs JOB SIDE INTERFACE PATH
"""

import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders as c
from benchmarks.contenders import LABEL, SMALL, VW_FLAGS, Data, calling


class Peer(NamedTuple):
    name: str
    contender: object  # or VW's arguments, with {vw} and {peer_model}
    runs: int = 1


class Job(NamedTuple):
    shape: str  # a function of shapes.py
    large: int  # rows
    command: str  # ours, with {path} or {vw}, {model}, and {small} for the small input
    process: Peer  # a contender is timed here with its imports and its reading
    batch: tuple[object, Peer] | None = None
    one_row: tuple[object, Peer] | None = None

    @property
    def needs_models(self):
        return self.command.split()[1] == "{model}"


def ours(name, *how, **params):
    return calling(f"streamlearn.{name}", *how, **params)


def fitting(where, reading, *args, **params):
    name = where.split(".")[0].replace("sklearn", "scikit-learn")
    return Peer(name, calling(where, "fit", reading, *args, **params))


def river(where, reading, *args):
    return Peer("river", calling(f"river.{where}", "learn_one", reading, *args))


TRAIN = f"train {{path}} --label {LABEL} -o {{model}}"
VW_RUN = Peer("VW", f"-d {{vw}} {VW_FLAGS} -f {{peer_model}}")
WORKSPACE, FTRL = Peer("VW", c.workspace), Peer("datatable", c.ftrl)
RANKED = Peer("VW", partial(c.workspace, flags=c.RANK_FLAGS))
SCORING = Peer("datatable", partial(c.ftrl, predicts=True))
LOGISTIC = fitting("sklearn.linear_model.LogisticRegression", c.matrix)
MULTINOMIAL = Peer("scikit-learn", c.hashed_bayes)
GAUSSIAN = fitting("sklearn.naive_bayes.GaussianNB", c.matrix)
MINI_BATCH = fitting("sklearn.cluster.MiniBatchKMeans", c.points, 16)
EXACT_ARIMA = fitting("statsforecast.models.ARIMA", c.values, (2, 0, 1))
PANDAS = Peer("pandas", c.pandas_describing)
EXACT_SVM = fitting("sklearn.svm.SVC", c.matrix)
PYFIM = Peer("pyfim", c.pyfim)
FOREST = fitting("sklearn.ensemble.RandomForestClassifier", c.matrix, 20, n_jobs=-1)
BOOSTING = Peer("LightGBM", calling("lightgbm.LGBMClassifier", "fit", c.matrix, verbose=-1))
NETWORK = fitting("sklearn.neural_network.MLPClassifier", c.matrix, [64], max_iter=1)
ONE_LAYER = {"units": 64, "layers": 1}
ADAPTIVE_FOREST = river("forest.ARFClassifier", c.dicts)
ISOLATION = Peer("scikit-learn", c.scoring("sklearn.ensemble.IsolationForest", "score_samples"))
FAISS = Peer("faiss", c.searching(is_ours=False))
POLICY = Peer("VW", partial(c.workspace, flags="--cb 10"))
ETS = Peer("statsforecast", c.forecasting("statsforecast.models.AutoETS", "predict"))
EXACT = {"optimizer": "lbfgs", "encoding": "plain", "l2": 1e-6}

JOBS = {
    "vw": Job(
        *("clicks", 1_000_000, f"vw {{vw}} {VW_FLAGS} -f {{model}}", VW_RUN),
        (c.our_vw("partial_fit"), WORKSPACE),
        (c.our_vw("learn_one"), WORKSPACE),
    ),
    "the default model": Job(
        *("numbers", 200_000, TRAIN, BOOSTING),
        (ours("AutoClassifier", "fit", c.table), BOOSTING),
    ),
    "linear, one pass": Job(
        *("clicks", 1_000_000, f"{TRAIN} --passes 1", FTRL),
        (ours("LinearClassifier", "fit", c.table, passes=1), FTRL),
        (ours("LinearClassifier", "learn_one", c.dicts), WORKSPACE),
    ),
    "predict": Job(
        *("clicks", 1_000_000, "predict {model} {path}", SCORING),
        (ours("LinearClassifier", "predict_proba", c.table), SCORING),
        (ours("LinearClassifier", "predict_proba_one", c.dicts), Peer("river", c.river_predicting)),
    ),
    "evaluate": Job("clicks", 1_000_000, "evaluate {model} {path}", SCORING),
    "explain rows": Job(
        *("clicks", 50_000, "explain {model} {path}"),
        Peer("VW", "-d {vw} -t -i {peer_model} --audit --quiet"),
    ),
    "tune, 32 settings": Job(
        *("clicks", 1_000_000, TRAIN.replace("train", "tune")),
        VW_RUN._replace(name="two VW runs", runs=2),
    ),
    "exact fit": Job(
        *("numbers", 1_000_000, f"{TRAIN} --optimizer lbfgs --encoding plain --l2 1e-6", LOGISTIC),
        (ours("LinearClassifier", "fit", c.matrix, **EXACT), LOGISTIC),
    ),
    "kernel SVM": Job(
        *("numbers", 10_000, f"{TRAIN} --kernel rbf --loss hinge", EXACT_SVM),
        (ours("LinearClassifier", "fit", c.matrix, kernel="rbf", loss="hinge"), EXACT_SVM),
    ),
    "factorisation": Job(
        *("ratings", 500_000, f"{TRAIN} --model factor --passes 1"),
        Peer("VW", f"-d {{vw}} {c.RANK_FLAGS} -f {{peer_model}}"),
        (ours("FactorRegressor", "fit", c.table, passes=1), RANKED),
        (ours("FactorRegressor", "learn_one", c.rated_dicts), RANKED),
    ),
    "Bayes, text": Job(
        *("messages", 200_000, f"{TRAIN} --model bayes", MULTINOMIAL),
        (ours("NaiveBayes", "fit", c.texts), MULTINOMIAL),
        (ours("NaiveBayes", "learn_one", c.texts), Peer("river", c.river_bayes)),
    ),
    "Bayes, numbers": Job(
        *("numbers", 1_000_000, f"{TRAIN} --model bayes", GAUSSIAN),
        (ours("NaiveBayes", "fit", c.matrix), GAUSSIAN),
        (ours("NaiveBayes", "learn_one", c.dicts), river("naive_bayes.GaussianNB", c.dicts)),
    ),
    "forest, 20 trees": Job(
        *("numbers", 30_000, f"{TRAIN} --model forest --trees 20", FOREST),
        (ours("ForestClassifier", "fit", c.matrix, trees=20), FOREST),
    ),
    "boosting": Job(
        *("numbers", 200_000, f"{TRAIN} --model boosting", BOOSTING),
        (ours("BoostingClassifier", "fit", c.matrix), BOOSTING),
    ),
    "network, one pass": Job(
        *("numbers", 300_000, f"{TRAIN} --model neural --passes 1 --units 64 --layers 1", NETWORK),
        (ours("NeuralClassifier", "fit", c.matrix, passes=1, **ONE_LAYER), NETWORK),
        (
            ours("NeuralClassifier", "learn_one", c.dicts, **ONE_LAYER),
            Peer("scikit-learn", c.network_rows),
        ),
    ),
    "online forest": Job(
        *("numbers", 10_000, f"{TRAIN} --model online-forest", ADAPTIVE_FOREST),
        (ours("OnlineForestClassifier", "partial_fit", c.matrix), ADAPTIVE_FOREST),
        (ours("OnlineForestClassifier", "learn_one", c.dicts), ADAPTIVE_FOREST),
    ),
    "anomalies": Job(
        *("numbers", 500_000, f"anomalies {{path}} --ignore {LABEL}", ISOLATION),
        (c.scoring("streamlearn.AnomalyDetector", "anomaly_score"), ISOLATION),
        (
            ours("AnomalyDetector", "learn_one", c.point_dicts),
            river("anomaly.HalfSpaceTrees", c.point_dicts),
        ),
    ),
    "neighbours": Job(
        *("numbers", 500_000, f"neighbors {{path}} --queries {{small}} --ignore {LABEL}", FAISS),
        (c.searching(is_ours=True), FAISS),
    ),
    "bandit, from a log": Job(
        *("decisions", 500_000, "bandit {path} -o {model}"),
        Peer("VW", "-d {vw} --cb 10 -f {peer_model}"),
        (ours("Bandit", "fit", c.log), POLICY),
    ),
    "k-means": Job(
        *("numbers", 1_000_000, f"cluster {{path}} -k 16 --ignore {LABEL}", MINI_BATCH),
        (ours("KMeans", "fit", c.points, 16), MINI_BATCH),
        (
            ours("KMeans", "learn_one", c.point_dicts, 16),
            river("cluster.KMeans", c.point_dicts, 16),
        ),
    ),
    "ARIMA": Job(
        *("series", 200_000, "forecast {path} --order 2,0,1", EXACT_ARIMA),
        (ours("ARIMA", "fit", c.values, (2, 0, 1)), EXACT_ARIMA),
        (
            ours("ARIMA", "learn_one", c.value_list, (2, 0, 1)),
            river("time_series.SNARIMAX", c.value_list, 2, 0, 1),
        ),
    ),
    "forecast": Job(
        *("series", 50_000, "forecast {path}", ETS),
        (c.forecasting("streamlearn.Forecaster", "forecast"), ETS),
        (
            ours("Forecaster", "learn_one", c.value_list),
            river("time_series.HoltWinters", c.value_list, 0.3, 0.1),
        ),
    ),
    "rules": Job(
        *("baskets", 300_000, "rules {path} --support 0.005 --confidence 0.5", PYFIM),
        (c.our_rules, PYFIM),
    ),
    "describe": Job("clicks", 1_000_000, "describe {path}", PANDAS, (c.our_describing, PANDAS)),
}


def main(name, side, interface, path):
    job = JOBS[name]
    if interface in ("file", "pipe"):
        job.process.contender(Data(path, interface == "pipe"))()
        return
    our_contender, peer = getattr(job, interface)
    contender = our_contender if side == "ours" else peer.contender
    contender(Data(Path(path).with_stem(f"{job.shape}-{SMALL}")))()  # for what is imported on use
    call, start = contender(Data(path)), time.perf_counter()
    call()
    print(f"\n{time.perf_counter() - start}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
