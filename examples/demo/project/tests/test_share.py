import unittest

from split.share import share


class ShareTest(unittest.TestCase):
    def test_even_amounts_are_equal(self) -> None:
        self.assertEqual(share(900, 3), [300, 300, 300])

    def test_no_cent_is_lost(self) -> None:
        self.assertEqual(sum(share(1000, 3)), 1000)
