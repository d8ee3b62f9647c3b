"""The reader of a time series from a CSV file or a workbook.

`reader.read_series` has five stages:

1. `delimited` or `workbooks` turns the file into rows of text (`cells.TableSource`).
2. `tables` and `headers` find the data, its header and the type of each column in the first rows.
3. `column_selection` chooses the value and time columns, with `named_time` and `unnamed_time`.
4. `time_parsing` converts the time columns, with `date_parsing`, `compact_dates` and `time_zones`.
5. `missing_values` converts the value column, with `number_parsing`.

Where a file could be read in two ways, a `ValueError` names the line and the argument that resolves it.
"""
