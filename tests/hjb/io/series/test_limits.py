"""The size limits of an input file."""

import pytest

from hjb.io.series import limits
from tests.support.series_files import read_contents


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS", "MAX_COLUMNS"])
@pytest.mark.parametrize("delimiter", [",", " "])
def test_oversized_file_is_rejected_before_rows_are_parsed(tmp_path, monkeypatch, limit, delimiter):
    monkeypatch.setattr(limits, limit, 10)
    rows = [delimiter.join([str(row)] * 12) for row in range(20)]
    with pytest.raises(ValueError, match="limit"):
        read_contents(tmp_path, "\n".join([*rows, "20,typo"]), value=2)
