from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_the_fast_list_names_tests_that_exist_and_leaves_out_no_folder():
    entries = [line.removeprefix("tests/").partition("::") for line in (TESTS / "fast.txt").read_text().splitlines()]
    for path, _, name in entries:
        assert f"def {name}(" in (TESTS / path).read_text() if name else (TESTS / path).exists(), (path, name)
    assert {path.split("/")[0] for path, _, _ in entries} == {file.parent.name for file in TESTS.glob("*/test_*.py")}
