"""From balances to payments."""


def settle(balances: dict[str, int]) -> list[tuple[str, str, int]]:
    """Who pays whom how much, the largest debt first."""
    left = dict(balances)
    payments = []
    while any(left.values()):
        payer, payee = min(left, key=left.__getitem__), max(left, key=left.__getitem__)
        cents = min(-left[payer], left[payee])
        left[payer] += cents
        left[payee] -= cents
        payments.append((payer, payee, cents))
    return payments
