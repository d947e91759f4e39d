"""Seeded damage to a report. Whatever comes of it must give rows or a named refusal."""

import random

from .reading import read

_INSERTS = (
    b"",
    b"9" * 25,
    b"\n",
    b"\r",
    b'"',
    b"|",
    b",",
    b"-",
    b":",
    b"<",
    b"&",
    b"[",
    b"]",
    b"\xff\0",
    "²٣".encode(),
)


def fuzzed(file, attempts=150):
    """The outcome of each damaged copy."""
    whole, chance = file.read_bytes(), random.Random(file.name)
    for attempt in range(attempts):
        data = whole
        for _ in range(chance.randint(1, 4)):
            at, other = chance.randrange(len(data)), chance.randrange(len(whole))
            insert = chance.choice([*_INSERTS, chance.randbytes(4), whole[other : other + 80]])
            is_binary = b"\0" in whole  # A database survives only damage that moves nothing.
            data = data[:at] + insert + data[at + (len(insert) if is_binary else chance.choice([0, 1, 3, 40])) :]
        outcome = read(data[: chance.randrange(len(data))] if chance.random() < 0.2 else data)
        assert "reader broke" not in (outcome.message or ""), (attempt, outcome.message)
        assert outcome.status == "ok" or outcome.message, attempt
        yield outcome
