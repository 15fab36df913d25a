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
