import csv
import json
from pathlib import Path

import numpy as np
import pytest

RESULT = {"y:0": [1000.25, -7]}


@pytest.fixture
def subtract(graph):
    return graph(("y", "Sub", "price", "unit_cost"), price="FLOAT", unit_cost="FLOAT")


def table(text, name="in.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.mark.parametrize(
    "text",
    [
        "price,unit_cost\n1000.75,0.5\n-3,4",
        "\ufeffid,Unit Cost,PRICE,\r\nA,0.5,1000.75,\r\n,,,\r\nB,4,-3,\r\n\r\n",
        "Sales, by item\n\nprice;unit_cost\n1.000,75;0,5\n−3;4\n",
        'sep=|\nprice|unit_cost\n"1,000.75"|.5\n(3)|4E+00\n',
        "price\tunit_cost\tnote\r1000.75\t0.5\tcafé, etc.\r-3\t4\t\r",
        'note, price, unit_cost\n"two\nlines", 1000.75, "0.5"\nx, -3, 4\n',
        '{"price": 1000.75, "unit_cost": 0.5, "id": "A"}\n\n{"unit_cost": 4, "price": -3}\n',
    ],
)
def test_a_table_is_read_as_people_save_it(ingot, subtract, text):
    name = "in.jsonl" if text[0] == "{" else "in.csv"
    assert ingot("run", subtract, table(text, name), "--json") == RESULT
    words = "-", "--format", name[3:], "--json"
    assert ingot("run", subtract, *words, input=Path(name).read_bytes()) == RESULT


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(ingot, same, encoding):
    words = "run", same(text=("STRING", None)), table("text\ncafé €\n".encode(encoding))
    assert "give its --encoding" in ingot(*words, code=2)
    assert ingot(*words, "--encoding", encoding, "--json") == {"text_out:0": ["café €"]}
    assert "unknown encoding" in ingot(*words, "--encoding", "excel", code=2)


def test_a_table_without_its_suffix_needs_a_format(ingot, subtract):
    words = "run", subtract, table("price\tunit_cost\n3\t1\n", "in.txt")
    assert "--format" in ingot(*words, code=2)
    assert ingot(*words, "--format", "csv", "--json") == {"y:0": [2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("price,unit_cost\n1,2\n3,\n", "column 'unit_cost' on line 3 of in.csv is empty"),
        ("price,unit_cost\n$5,2\n", "'$5', which is not a plain number"),
        ("price,unit_cost\n1_0,2\n", "'1_0', which is not a plain number"),
        ("price;unit_cost\n1.234;2\n", "could be 1.234 or 1234"),
        ('price,unit_cost\n"1,234",2\n', "could be 1234 or 1.234"),
        ("price;unit_cost\n1,5;2.5\n", "the decimal mark before it is ','"),
        ("price,unit_cost\n1,5,2\n", "line 2 of in.csv has 3 cells, not 2"),
        ("price,unit_cost,id\n1,5\n", "line 2 of in.csv has 2 cells, not 3"),
        ('price,unit_cost\n1,"2\n3,4\n', "line 2 of in.csv is not valid CSV"),
        ("price,cost\n1,2\n", "'price', 'cost', but the inputs to give are 'unit_cost:0'"),
        ("price,price,unit_cost\n1,2,3\n", "names 'price:0' more than once"),
        ("id,price,unit_cost\nA,1,2\nTotal,1,2\n", "line 3 of in.csv could be an example, or the"),
        ("price,unit_cost\n", "no rows of data"),
        ("", "in.csv is empty"),
        ('{"price": 1, "unit_cost": 2}\n{"price": 1}', "line 2 of in.jsonl has no key 'unit_cost'"),
        ('{"price": 1, "unit_cost": 2}\n{"price": null, "unit_cost": 2}', "on line 2 of in.jsonl"),
        ('{"price": [1], "unit_cost": 2}\n{"price": [], "unit_cost": 2}', "--batch-size 1"),
        ('{"price": 1, "unit_cost": 2}\n{"price": ', "line 2 of in.jsonl is not valid JSON"),
    ],
)
def test_a_doubtful_table_gets_a_message(ingot, subtract, text, message):
    name = "in.jsonl" if text[:1] == "{" else "in.csv"
    assert message in ingot("run", subtract, table(text, name), code=2)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3,4\n5,6,7,8\n",
        "Title\na;b;c;d\n1,5;2;3;4\n5;6;7;8\n",
        ",0,1,2,3\n0,1.5,2,3,4\n1,5,6,7,8\n",
        "label,x_3,x_2,x_1,x_0\ncat,4,3,2,1.5\ndog,8,7,6,5\n",
    ],
)
def test_a_matrix_gives_a_row_to_each_example(ingot, same, text):
    (result,) = ingot("run", same(x=("FLOAT", None, 2, 2)), table(text), "--json").values()
    assert result == [[[1.5, 2], [3, 4]], [[5, 6], [7, 8]]]


def test_a_matrix_may_be_one_example_but_must_fit(ingot, same):
    model = same(x=("FLOAT", None, 2, 2))
    assert ingot("run", model, table("1,2\n3,4\n"), "--json") == {"x_out:0": [[[1, 2], [3, 4]]]}
    assert "has 5 columns" in ingot("run", model, table("1,2,3,4,5\n"), code=2)
    assert "could be data" in ingot("run", model, table("0,1,2,3\n.1,.2,.3,.4\n"), code=2)


def test_each_column_keeps_its_type_through_csv_and_back(ingot, same):
    model = same(n=("INT64", None, 1), text=("STRING", None), flag=("BOOL", None))
    rows = 'n,text,flag\n9007199254740993," 007, ""é""",TRUE\n2.0,=1+1,false\n'
    ingot("run", model, table(rows), "-o", "out.csv")
    with open("out.csv", encoding="utf-8", newline="") as file:
        assert list(csv.DictReader(file)) == [
            {"n_out": "9007199254740993", "text_out": ' 007, "é"', "flag_out": "True"},
            {"n_out": "2", "text_out": "'=1+1", "flag_out": "False"},
        ]
    for cell, message in ("1.5", "int64 cannot"), ("1.23457E+15", "lost digits"):
        assert message in ingot("run", model, table(f"n,text,flag\n{cell},a,1\n"), code=2)


@pytest.mark.parametrize("shape", [(None, 2), (1, 2), (2,)])
def test_a_long_table_streams_whatever_the_batch_axis(ingot, same, shape):
    rows, model = np.arange(1, 15, dtype=np.float32).reshape(7, 2) / 3, same(x=("FLOAT", *shape))
    np.savetxt("in.csv", rows, delimiter=",")
    for name in "out.npy", "out.csv", "out.jsonl":
        assert "float32[7, 2]" in ingot("run", model, "in.csv", "--batch-size", 3, "-o", name)
    lines = [json.loads(line)["x_out:0"] for line in Path("out.jsonl").read_text().splitlines()]
    for result in np.load("out.npy"), np.loadtxt("out.csv", delimiter=",", skiprows=1), lines:
        np.testing.assert_array_equal(np.float32(result), rows)


def test_a_scalar_serves_every_batch_and_an_array_keeps_the_table_whole(ingot, subtract):
    words = "run", subtract, table("price\n5\n6\n7\n"), "--batch-size", 2, "--json"
    assert ingot(*words, "unit_cost=1") == {"y:0": [4, 5, 6]}
    assert ingot(*words, "unit_cost=[1, 2, 3]") == {"y:0": [4, 4, 4]}


def test_a_result_for_all_the_rows_is_not_split(ingot, graph):
    words = "run", graph(("y", "L2Loss", "x"), x="FLOAT"), table("x\n2\n2\n2\n"), "--batch-size"
    assert "--batch-size 0" in ingot(*words, 2, code=2)
    assert ingot(*words, 0, "--json") == {"y:0": 6}


def test_a_late_mistake_leaves_the_old_results(ingot, subtract):
    Path("out.csv").write_text("old")
    words = table("price\n1\n2\n3\nfour\n"), "unit_cost=1", "--batch-size", 1, "-o", "out.csv"
    assert "line 5" in ingot("run", subtract, *words, code=2)
    assert Path("out.csv").read_text() == "old"
