"""Fixtures for the tests of `read_series`."""

import pytest

from tests.support.series_files import read_contents


@pytest.fixture
def read_text(tmp_path):
    """Return a function that reads a file with the given text, in which "|" separates the lines."""

    def read_file(text, **options):
        return read_contents(tmp_path, text.replace("|", "\n") + "\n", **options)

    return read_file
