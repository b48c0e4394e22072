from pathlib import Path


def test_the_manuals_page_is_current(ingot):
    page = (Path(__file__).parents[2] / "docs/ops.md").read_text()
    assert page == ingot("ops", "--markdown"), "run: ingot ops --markdown > docs/ops.md"


def test_the_exit_code_says_whether_ops_are_supported(ingot):
    assert ingot("ops", "Conv2D", "--json") == {"supported": ["Conv2D"], "unsupported": []}
    assert "nearest that are: Conv2D" in ingot("ops", "Relu", "Conv2d", code=3)


def test_a_family_is_named_in_words(ingot):
    rows = ingot("ops", "--markdown").partition("|---|---|")[2].strip().splitlines()
    families = [row.split(" | ")[0].removeprefix("| ") for row in rows]
    assert "Linear algebra" in families
    assert [name for name in families if not name.replace(" ", "").isalpha()] == []
