"""Seeded logs of decisions, in VW's text format and in its two JSON formats."""

import json
import random
from pathlib import Path
from typing import NamedTuple


class Event(NamedTuple):
    context: dict  # namespace -> feature -> value
    actions: list  # of the same
    logged: int | None
    cost: float
    probability: float
    tag: str


def events(n_events, seed=0, n_actions=None):
    """Actions come and go and differ in size, and some share a namespace with their context."""
    rng = random.Random(seed)
    for index in range(n_events):
        user, hour = rng.randrange(6), round(rng.gauss(0, 1), 2)
        context = {"User": {f"u{user}": 1, "hour": hour}, "both": {f"d{index % 3}": 1}}
        items = rng.sample(range(12), n_actions or rng.randint(1, 6))
        actions = [{"Action": {f"i{item}": 1, "price": 0.1 + item / 7}} for item in items]
        for action in rng.sample(actions, len(actions) // 2):
            action["both"] = {f"w{word}": 1 for word in rng.sample(range(9), rng.randint(1, 3))}
        logged = rng.randrange(len(items))
        cost = round(0.2 * rng.random() - 0.7 * ((items[logged] + user) % 3 == 0) + hour / 20, 3)
        yield Event(
            context if index % 11 else {},
            actions,
            logged if index % 13 != 5 else None,
            cost,
            round(rng.uniform(0.1, 1), 2),
            f"e{index}" if index % 7 == 0 else "",
        )


def _sections(spaces):
    return " ".join(
        f"|{space} " + " ".join(f"{name}:{value:.4g}" for name, value in features.items())
        for space, features in spaces.items()
    )


def action_lines(event):
    lines = [["shared", _sections(event.context)]] if event.context else []
    for index, action in enumerate(event.actions):
        label = f"0:{event.cost}:{event.probability}" if index == event.logged else ""
        lines.append([label, _sections(action)])
    lines[0][0] += f" '{event.tag}" if event.tag else ""
    return "".join(f"{head} {sections}\n" for head, sections in lines) + "\n"


def _one_line(label, event):
    tag = f"'{event.tag}" if event.tag else ""
    # Where a line lacks a namespace, VW's --cb would cross that of the line before.
    spaces = (event.context or {"User": {"new": 1}}) | event.actions[0]
    return f"{label} {tag} {_sections(spaces)}\n"


def logged_action(event):
    is_logged = event.logged is not None
    label = f"{event.logged + 1}:{event.cost}:{event.probability}" if is_logged else ""
    return _one_line(label, event)


def class_costs(event):
    """Of the classes 1 to 6, each action stands for one."""
    costs = [abs(event.cost - action["Action"]["price"]) for action in event.actions]
    words = [f"{c + 1}:{cost:.3f}" for c, cost in enumerate(costs)]
    unlabelled = "" if len(costs) % 2 else "2 4 5"
    return _one_line(unlabelled if event.logged is None else " ".join(words), event)


def _label_fields(event):
    if event.logged is None:
        return {}
    fields = {"_label_cost": event.cost, "_label_probability": event.probability}
    return fields | {"_label_Action": event.logged + 1, "_labelIndex": event.logged}


def _json_context(event):
    """With every kind of value, and shared features on both sides of the actions."""
    n = len(event.actions)
    extra = {"place": f"by the|sea:{n} é", "new": n > 2, "gone": None, "_ignored": [{"a": "}"}]}
    nested = {"Vector": [n / 4, 0, None, -0.5, {"deep": 0.5}], "_text": f"a b:{n}  c"}
    actions = [action | {"rank": str(index)} for index, action in enumerate(event.actions)]
    return extra | {"_tag": event.tag, "_multi": actions} | event.context | nested


def json_line(event):
    return json.dumps(_label_fields(event) | _json_context(event)) + "\n"


def dsjson_line(event):
    n = len(event.actions)
    fields = {"EventId": "x", "a": list(range(1, n + 1)), "c": _json_context(event)}
    fields |= {"p": [1 / n] * n, "pdrop": 0.5 * (n == 4), "_skipLearn": event.probability > 0.95}
    return json.dumps(_label_fields(event) | fields, separators=(",", ":")) + "\n"


def write(path, form, n_events=300, **options):
    Path(path).write_text("".join(map(form, events(n_events, **options))))
    return path
