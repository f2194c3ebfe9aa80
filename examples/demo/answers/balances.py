"""From expenses to what each person is owed."""

from collections import Counter
from collections.abc import Iterable

from split.money import parse_cents
from split.share import share


def balances(lines: Iterable[str]) -> dict[str, int]:
    owed: Counter[str] = Counter()
    for line in filter(str.strip, lines):
        payer, amount, names = line.split()
        cents, people = parse_cents(amount), names.split(",")
        owed[payer] += cents
        for person, part in zip(people, share(cents, len(people))):
            owed[person] -= part
    return dict(owed)
