import unittest

from split.settle import settle


class SettleTest(unittest.TestCase):
    def test_the_largest_debt_is_paid_first(self) -> None:
        self.assertEqual(settle({"a": 600, "b": -200, "c": -400}), [("c", "a", 400), ("b", "a", 200)])

    def test_nobody_pays_when_all_is_even(self) -> None:
        self.assertEqual(settle({"a": 0}), [])
