import pytest
from jinja2 import UndefinedError

from graphs.drawing.pages import render_page


@pytest.fixture
def package(tmp_path, monkeypatch, request):
    name = request.node.name
    (tmp_path / name / "templates").mkdir(parents=True)
    (tmp_path / name / "__init__.py").touch()
    (tmp_path / name / "templates" / "page.html").write_text(
        '{% extends "base.html" %}{% block title %}T{% endblock %}{% block body %}<p>{{ label }}</p>{% endblock %}',
        encoding="utf-8",
    )
    monkeypatch.syspath_prepend(tmp_path)
    return name


def test_a_page_of_another_package_extends_the_base_and_escapes_its_values(package):
    page = render_page(package, "page.html", label="<b>{{ 1 + 1 }}")

    assert page.startswith("<!doctype html>")
    assert "<title>T</title>" in page
    assert "<p>&lt;b&gt;{{ 1 + 1 }}</p>" in page


def test_a_forgotten_value_is_an_error_not_a_blank(package):
    with pytest.raises(UndefinedError, match="label"):
        render_page(package, "page.html")
