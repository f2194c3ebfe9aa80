import unittest

from split.balances import balances


class BalancesTest(unittest.TestCase):
    def test_payers_are_owed_what_others_used(self) -> None:
        lines = ["a 9.00 a,b,c", "", "b 1.00 c"]
        self.assertEqual(balances(lines), {"a": 600, "b": -200, "c": -400})
