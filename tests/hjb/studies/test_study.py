"""The tables and the plot of a study."""

import re

import numpy as np

from hjb.studies import Study


def test_table_and_plot_show_special_characters_literally(tmp_path):
    errors = {"L1": np.array([1, 0.25, 1 / 64]), r"_a $\b{ 5% & é": np.array([1, 0.5, 0]), "=x": np.ones(3)}
    study = Study("[n]", np.array([10, 20, 80]), errors, np.array([0.1, 0.2, 3]), "fine", "κ ≤ 1 #")
    np.testing.assert_allclose(study.to_frame()["L1 order"], [np.nan, 2, 2])
    table, tex, _ = (path.read_bytes() for path in study.save(tmp_path))
    assert b",'=x,'=x order," in table
    assert rb"\_a $\$$$\backslash$b$\{$ 5\% \& \'{e}" in tex
    assert rb"$20$ & $2.50{\times}10^{-1}$ & $2.00$ & $5.00{\times}10^{-1}$ & $1.00$" in tex
    assert {len(re.findall(rb"(?<!\\)&", line)) for line in tex.splitlines() if line.endswith(rb"\\")} == {7}
    text = study.plot().get_legend().get_texts()[1]
    assert (text.get_text(), text.get_parse_math()) == (r"_a $\b{ 5% & é, order 1.00", False)
