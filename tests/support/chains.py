"""Seeded chains of operators, as code for a framework's judge to run.

A step is a template. `t` is the tensor so far, `{a|b}` is one of those texts, and `{1..3}` one of those integers. Each
`#` stands for one more draw of an axis. A chain that the framework rejects tests nothing, and is counted as such.
"""

import os
import random
import re
from collections import Counter

import numpy as np

COUNT = int(os.environ.get("NNFERRY_SWEEP", "0"))


def fill(template, rng):
    def draw(match):
        if bounds := re.fullmatch(r"(-?\d+)\.\.(-?\d+)", match[1]):
            return str(rng.randint(*map(int, bounds.groups())))
        return rng.choice(match[1].split("|"))

    text = re.sub("#", "{-4..3}", template)
    while "{" in text:
        text = re.sub(r"\{([^{}]*)\}", draw, text)
    return text


def draw_chain(seed, steps, endings):
    """Statements, and two inputs with the same channels. `steps` keep four axes; the last one need not."""
    rng = random.Random(seed)
    chain = [rng.choice(steps) for _ in range(rng.choice([0, 0, 1, 2, 3]))] + [rng.choice(steps + endings)]
    channels, values = rng.choice([2, 4, 4, 8]), np.random.default_rng(seed)
    shapes = [(rng.randint(1, 3), channels, rng.randint(1, 11), rng.randint(2, 11)) for _ in range(2)]
    inputs = [values.standard_normal(shape).astype(np.float32) for shape in shapes]
    return ["t = x", *(f"t = {fill(step, rng)}" for step in chain)], inputs, rng


def tally(rows, check):
    """Runs `check`, which returns a word for each outcome that is no fault. Asserts that there is no other."""
    counts, faults = Counter(), []
    for row in rows:
        try:
            counts[check(row)] += 1
        except Exception as error:  # noqa: BLE001 - All faults are listed together.
            faults.append(f"{row}\n    {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    print(f"{len(rows)} chains: {dict(counts)}, {len(faults)} wrong")
    assert not faults, "\n".join(faults)
    assert counts["right"] > len(rows) / 2
