import pytest

from graphs.errors import InputError
from graphs.text.name_lists import read_names


@pytest.mark.parametrize(
    "text",
    [
        "cup\nwine glass\nCafé\n",
        "\ufeffcup\r\n\r\nwine glass\r\nCafé",
        "cup;;\n;;\nwine glass;\nCafé,\n",
        '# things\n"cup",\n\'wine glass\'\n""\n“Café”\n',
        " cup \rCUP\rwine\u00a0 glass\rCafé\rcafe\u0301",
    ],
)
def test_a_list_as_people_save_it_gives_the_clean_names(tmp_path, text):
    (tmp_path / "names").write_bytes(text.encode())

    assert read_names(tmp_path / "names") == ["cup", "wine glass", "Café"]


def test_quotes_keep_a_comma(tmp_path):
    (tmp_path / "names").write_text('"nut, 1"" wide"\nchild\'s toy', encoding="utf-8")

    assert read_names(tmp_path / "names") == ['nut, 1" wide', "child's toy"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'cup\n"fork","knife"', "line 2: .* is not one name"),
        (b" \n;\n", "lists no name"),
        ("cup".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_bad_list_is_named_with_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "names").write_bytes(content)

    with pytest.raises(InputError, match=f"names.*{cause}"):
        read_names(tmp_path / "names")


@pytest.mark.parametrize(
    "text",
    [
        "names:\n  0: on\n  1: wine glass\n",
        "path: ../data  # root\nnc: 2\nnames: ['on', \"wine glass\"]\ndownload: |\n  import os, sys\n",
        "---\nnames:\n- on\n- wine glass  # stemmed\nroboflow:\n  version: 1\n",
        '["on", "wine glass"]',
        '{\n\t"0": "on",\n\t"1": "wine glass"\n}\n',
        "  0: on  # a comment\n  1: 'wine glass'\n",
        "---\n- on\n- wine glass\n",
        "```text\n* on\n• wine glass\n```",
        "1. on\n2) wine glass\n",
        "1 - on\n2 - wine glass\n",
        "0,on\n1\twine glass\n",
        "1 on\n\n46  wine glass\n",
        "0=on\n1 = wine glass\n",
        "[0] on\n(1) wine glass\n",
        "on  # a comment, with a comma\nwine glass\n",
    ],
)
def test_keys_numbers_and_bullets_are_no_part_of_a_name(tmp_path, text):
    (tmp_path / "names").write_text(text, encoding="utf-8")

    assert read_names(tmp_path / "names") == ["on", "wine glass"]


@pytest.mark.parametrize(
    "names",
    [["7 up", "cup"], ["1 euro coin", "2 euro coin"], ["16:9 screen", "1.5 litre bottle", "t-shirt"], ["0", "1"]],
)
def test_numbers_that_belong_to_a_name_stay(tmp_path, names):
    (tmp_path / "names").write_text("\n".join(names), encoding="utf-8")

    assert read_names(tmp_path / "names") == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("classes:\n- cup", "line 1: 'classes:' is not one name"),
        ("cup: 0\nfork: 1", "line 1: 'cup: 0' is not one name"),
        ("item {\n  id: 1\n}", "line 1: 'item {' is not one name"),
        ("7 up\n8 ball", "line 1: the lines start with numbers"),
        ("My classes\n0 cup\n1 fork", "line 1: 'My classes' has no number"),
        ("sep=,\n0,cup\n1,fork", "line 1: 'sep=' has no number"),
        ('"wine\nglass"', "line 1: .* is not one name"),
        ("nc: 2\nnames: coco.names", "line 2: not a list of names"),
        ('{"cup": 0}', "line 1: not a list of names"),
        ('[\n{"name": "cup"}]', "line 2: an entry is not one name"),
        ("names:\n  0: cup\n 1: fork", "line 3: it looks like YAML"),
    ],
)
def test_another_layout_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "names").write_text(text, encoding="utf-8")

    with pytest.raises(InputError, match=cause):
        read_names(tmp_path / "names")
