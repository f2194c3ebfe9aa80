"""Dividing an amount."""


def share(cents: int, people: int) -> list[int]:
    return [cents // people] * people
