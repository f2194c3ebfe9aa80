"""Amounts as whole cents."""

import re


def parse_cents(text: str) -> int:
    match = re.fullmatch(r"(\d+)(?:\.(\d{1,2}))?", text)
    if not match:
        raise ValueError(f"not an amount: {text!r}")
    return int(match[1]) * 100 + int((match[2] or "").ljust(2, "0"))


def format_cents(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"
