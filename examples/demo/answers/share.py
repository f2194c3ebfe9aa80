"""Dividing an amount."""


def share(cents: int, people: int) -> list[int]:
    """The first people take the cents that are left over."""
    each, left_over = divmod(cents, people)
    return [each + (place < left_over) for place in range(people)]
