import subprocess
import sys
import unittest


class CliTest(unittest.TestCase):
    def test_prints_the_payments(self) -> None:
        printed = subprocess.check_output([sys.executable, "-m", "split", "trip.txt"], text=True)
        self.assertEqual(printed, "flat-3 pays flat-1 39.58\nflat-2 pays flat-1 27.08\n")
