"""Small logs made of the rules' own samples, which set any rule against any other."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

_QUIET = "reading the next block"


def sample_logs(rules: Sequence[dict[str, Any]], mixes: int, seed: int) -> Iterator[str]:
    """Each sample alone, then `mixes` pairs and triples. `rules` are from `rules list --json`."""
    by_role = defaultdict(set)
    for rule in rules:
        by_role[rule["role"]].update(rule["matches"])
    roles = [sorted(samples) for _, samples in sorted(by_role.items()) if samples]
    every = sorted(set().union(*roles))
    yield from (f"{sample}\n" for sample in every)
    chance = random.Random(seed)
    for _ in range(mixes):
        lines: list[str] = []
        for _ in range(chance.choice((2, 3))):
            # Most samples are of causes, so half the draws give each role the same chance.
            lines.append(chance.choice(chance.choice((every, chance.choice(roles)))))
            lines += _gap(chance, len(lines))
        yield "\n".join(lines) + "\n"


def _gap(chance: random.Random, first_step: int) -> list[str]:
    """The ranking also weighs how far apart lines are, and whether the job went on between them."""
    (kind,) = chance.choices(("none", "quiet", "steps"), (8, 1, 1))
    if kind == "quiet":
        return [_QUIET] * chance.choice((4, 20, 50, 120, 320))
    if kind == "steps":
        steps = range(first_step, first_step + chance.choice((1, 3, 12, 60)))
        return [f"step {step} loss 2.31" for step in steps]
    return []
