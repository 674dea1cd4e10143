"""Writes sales.csv: six years of invented monthly sales, with a trend and a December peak."""

import random
from pathlib import Path

SEASON = [-60, -70, -20, 0, 10, 20, 30, 10, -10, 10, 70, 190]

random.seed(0)
lines, level = ["month,sales"], 500.0
for step in range(72):
    year, month = divmod(step, 12)
    level += random.gauss(3, 8)
    sales = level + SEASON[month] + random.gauss(0, 12)
    lines.append(f"{2020 + year}-{month + 1:02},{sales:.0f}")
Path(__file__).with_name("sales.csv").write_text("\n".join(lines) + "\n")
