"""Writes clicks.vw: made-up ad impressions in Vowpal Wabbit's text format.

Whether someone clicks depends on how the ad's topic suits their age, which takes `-q ua` to learn.
"""

import math
import random
from pathlib import Path

AGES = ["teen", "adult", "senior"]
TOPICS = ["games", "travel", "garden"]


def impression(rng):
    age, topic = rng.choice(AGES), rng.choice(TOPICS)
    device, price = rng.choice(["phone", "laptop"]), round(rng.lognormvariate(0, 0.5), 2)
    log_odds = (2 if AGES.index(age) == TOPICS.index(topic) else -1.5) - 0.5 * price
    clicked = rng.random() < 1 / (1 + math.exp(-log_odds))
    return f"{1 if clicked else -1} |user {age} {device} |ad {topic} price:{price}\n"


if __name__ == "__main__":
    rng = random.Random(0)
    Path(__file__).with_name("clicks.vw").write_text("".join(impression(rng) for _ in range(2000)))
