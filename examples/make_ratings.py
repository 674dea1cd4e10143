"""Writes ratings.csv: made-up stars that follow two hidden tastes."""

import csv
import random
from pathlib import Path

rng = random.Random(0)
films = {film: [rng.gauss(0, 1) for _ in range(3)] for film in range(101, 161)}
with open(Path(__file__).with_name("ratings.csv"), "w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["userId", "movieId", "rating"])
    for user in range(1, 101):
        kindness, *tastes = (rng.gauss(0, 1) for _ in range(3))
        for film in sorted(rng.sample(sorted(films), 30)):
            quality, *traits = films[film]
            liking = sum(taste * trait for taste, trait in zip(tastes, traits, strict=True))
            stars = rng.gauss(3.2 + 0.3 * (kindness + quality) + 0.6 * liking, 0.4)
            writer.writerow([user, film, min(max(round(stars), 1), 5)])
