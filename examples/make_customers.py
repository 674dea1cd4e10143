"""Writes customers.csv and new_customers.csv: made-up subscribers, and whether each one left."""

import csv
import math
import random
from datetime import date, timedelta
from pathlib import Path

PLANS = {"basic": 0.6, "plus": 0.0, "family": -0.9}
REMARKS = {
    "": 0.0,
    "works well, no complaints": -1.2,
    "asked how to add another user": -0.9,
    "support solved it quickly": -0.6,
    "question about the latest bill": 0.3,
    "the app is slow, and keeps crashing": 1.3,
    "says the price is too high": 1.7,
}


def customer(number: int, rng: random.Random) -> dict[str, object]:
    plan, remark = rng.choice(list(PLANS)), rng.choice(list(REMARKS))
    months, visits = rng.uniform(1, 48), int(rng.expovariate(1 / 9))
    bill = rng.lognormvariate(3.2, 0.4)
    score = PLANS[plan] + REMARKS[remark] - 0.04 * months - 1.1 * math.log1p(visits) + bill / 15
    return {
        "customer_id": number,
        "joined": date(2025, 1, 1) - timedelta(days=30 * months),
        "plan": plan,
        "monthly_bill": f"{bill:.2f}",
        "visits": visits if rng.random() > 0.05 else "",
        "last_remark": remark,
        "left": "yes" if rng.random() < 1 / (1 + math.exp(-1.5 * score)) else "no",
    }


if __name__ == "__main__":
    rng = random.Random(0)
    for name, numbers in {"customers": range(1, 1501), "new_customers": range(1501, 1801)}.items():
        rows = [customer(number, rng) for number in numbers]
        with Path(__file__).with_name(f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
