import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.programs import executable_of, ones

from ingot import Error
from ingot.hlo import f32
from ingot.runtime import function as functions
from ingot.runtime.function import Function, Input, RecompileWarning

INPUTS = [Input("left", f32, (None, 2)), Input("self", f32, (), default=ones())]


class Subtracting:
    def __init__(self):
        self.shapes = []

    def __call__(self, arrays, _):
        self.shapes.append(arrays[0].shape)
        return executable_of(lambda b, x, y: [x - y, x], arrays)


@pytest.fixture
def function():
    return Function(INPUTS, ["difference", "same"], Subtracting())


def python_calls(action):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls[1:]


def test_known_shapes_run_no_python_however_they_are_passed(function):
    small, large, three = ones(1, 2), pickle.loads(pickle.dumps(ones(3, 2))), np.array(3, "f")
    function(small), function(large)
    named = {"".join(["se", "lf"]): three, "left": small}
    for call in (
        lambda: function(**named),
        lambda: function(large, three),
        lambda: function(small, self=three),
    ):
        assert python_calls(call) == []
        assert list(call()) == ["difference", "same"] and call()["difference"][0, 0] == -2
    assert function.specialise.shapes == [(1, 2), (3, 2)]


def test_unusual_arrays_are_converted_and_not_misread(function):
    values, one = np.arange(4, dtype=np.float32).reshape(2, 2), ones()
    function(values, one)
    for unusual in values.T, values.astype(">f4"), values.astype(np.int32), values.tolist():
        same = function(unusual, one)["same"]
        np.testing.assert_array_equal(same, np.array(unusual, np.float32), strict=True)
    assert not np.shares_memory(function(values, one)["same"], values)


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ([], {"self": ones()}, "no value is given for 'left'; the inputs are 'left', 'self'"),
        ([], {"left": ones(1, 2), "right": ones()}, "there is no input 'right'"),
        ([ones(1, 2)], {"left": ones(1, 2)}, "'left' is given twice"),
        ([ones(1, 2), ones(), ones()], {}, "too many arguments"),
        ([ones(1, 3), ones()], {}, r"must have the shape \[\?, 2\], not \[1, 3\]"),
    ],
)
def test_a_wrong_call_is_explained_even_after_a_right_one(function, positional, named, message):
    function(ones(1, 2))
    with pytest.raises(Error, match=message):
        function(*positional, **named)


def test_threads_that_meet_one_new_shape_compile_it_once(function):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(function, [ones(1, 2)] * 8))
    assert function.specialise.shapes == [(1, 2)]


def test_shapes_can_be_compiled_ahead(function):
    function.compile_for(left=(5, 2))
    assert function.specialise.shapes == [(5, 2)]
    left, one = ones(5, 2), ones()
    assert python_calls(lambda: function(left, one)) == []
    with pytest.raises(Error, match="cannot be the shape of 'left'"):
        function.compile_for((-1, 2))


def test_one_warning_names_the_dimension_that_varies():
    function = Function([Input("image", f32, None)], None, lambda *_: lambda x: (x,))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for width in range(1, 30):
            function(ones(2, width))
    (warning,) = caught
    assert warning.category is RecompileWarning and warning.filename == __file__
    assert "changes in dimension 1 of 'image' (from 1 to 10);" in str(warning.message)


def test_the_oldest_shapes_are_forgotten(function, monkeypatch):
    monkeypatch.setattr(functions, "MOST_SPECIALISATIONS", 2)
    for rows in 1, 2, 3, 2, 1:
        function(ones(rows, 2), ones())
    assert [shape[0] for shape in function.specialise.shapes] == [1, 2, 3, 1]


def test_an_unpickled_function_compiles_afresh(function):
    function(ones(1, 2))
    copy = pickle.loads(pickle.dumps(function))
    assert copy(ones(1, 2), 4)["difference"][0, 0] == -3
    assert copy.specialise.shapes == [(1, 2), (1, 2)]
