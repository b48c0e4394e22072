import tensorflow as tf
from op_tables import (
    SPECIAL,
    below,
    call,
    error_table,
    fed,
    floats,
    table,
)


@table(
    call("Fill", fed([2, 17]), floats()),
    call("Empty", [2, 3], dtype=tf.int64, init=True),
    call("ZerosLike", SPECIAL),
    call("OnesLike", below(2, 3, dtype=bool)),
    call("Range", fed(10), fed(-7), fed(-3)),
    call("Range", fed(3, "int64"), fed(3, "int64"), fed(1, "int64")),
    call("Range", fed(-2e9), fed(2e9), fed(1e9)),
    call(
        "Range",
        *(fed(x, "float32") for x in (0.3, 0.9, 0.1)),
    ),
    call("LinSpace", floats(), fed(7, "float32"), 19),
    call("LinSpace", floats(), fed(7, "float32"), 1),
    call("OneHot", below(7, 3, 5) - 1, 5, 2.0, -1.0),
    call("OneHot", below(200, 3, 5, dtype="uint8"), 300, True, False, axis=1),
    call("OneHot", fed(2, "int64"), 0, 1, 0, axis=0),
)
def test_results_are_tensorflows(row):
    row.assert_matches()


@error_table(
    (call("Fill", fed([2, -1]), 1.0), r"no negative size, but is \[2, -1\]"),
    (call("Fill", [2], floats(2)), "value must be a scalar"),
    (call("Range", fed(0), fed(3), fed(0)), "delta must not be 0"),
    (call("Range", fed(4), fed(3), fed(1)), "limit - start is -1"),
    (call("LinSpace", 0.0, 1.0, fed(0)), "num must be positive"),
    (call("OneHot", fed([1]), fed(-1), 1, 0), "depth must not be negative"),
)
def test_bad_input_is_refused_with_its_cause(row, message):
    row.assert_fails(message)
