import pathlib
import unittest

from greeting import greet


class GreetingTest(unittest.TestCase):
    def test_greets_by_name(self):
        self.assertEqual(greet("Ada"), "Hello, Ada!")

    def test_writes_beside_the_sources(self):
        report = pathlib.Path(__file__).with_name("report.txt")
        report.write_text(greet("report"))
        self.assertEqual(report.read_text(), "Hello, report!")
