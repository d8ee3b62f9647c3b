"""The reader of input series, and the writer of CSV output."""
