"""The globals and closure variables that a function reads."""

from hjb.introspection import find_outer_variables, list_names

SCALE = 2
OFFSET = 3
real = "a global that has the name of an attribute"


def test_outer_variables_include_nested_code_but_not_attributes_or_builtins():
    power = 4

    def function(x):
        return abs(SCALE * x.real) + (lambda: OFFSET**power)()

    variables = find_outer_variables(function)
    assert list(variables.globals.items()) == [("SCALE", 2), ("OFFSET", 3)]
    assert variables.closure == (4,)
    assert list_names(function.__code__) == ("abs", "SCALE", "real", "OFFSET")


def test_outer_variables_have_current_values(monkeypatch):
    def function():
        return SCALE * factor

    assert find_outer_variables(function) == ({"SCALE": 2}, (None,))
    factor = 5
    monkeypatch.setitem(globals(), "SCALE", 7)
    assert find_outer_variables(function) == ({"SCALE": 7}, (5,))
