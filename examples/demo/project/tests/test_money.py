import unittest

from split.money import format_cents, parse_cents


class MoneyTest(unittest.TestCase):
    def test_parses_without_rounding(self) -> None:
        self.assertEqual([parse_cents(t) for t in ("0.29", "12.5", "7")], [29, 1250, 700])

    def test_refuses_what_is_no_amount(self) -> None:
        for text in ("", "1.234", "-1", "ten"):
            with self.assertRaises(ValueError):
                parse_cents(text)

    def test_formats_two_places(self) -> None:
        self.assertEqual(format_cents(1205), "12.05")
