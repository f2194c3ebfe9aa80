"""The command line."""

import argparse
from pathlib import Path

from split.balances import balances
from split.money import format_cents
from split.settle import settle

parser = argparse.ArgumentParser(prog="split", description="Work out who owes whom.")
parser.add_argument("expenses", type=Path, help="lines of: payer amount name,name,...")
lines = parser.parse_args().expenses.read_text().splitlines()
for payer, payee, cents in settle(balances(lines)):
    print(f"{payer} pays {payee} {format_cents(cents)}")
