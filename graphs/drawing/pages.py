"""Self-contained HTML pages."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render_page(package: str, template: str, **context: object) -> str:
    """Fill a template from `<package>/templates/` or, failing that, from `graphs/templates/`.

    Every value is escaped. Templates extend `base.html`, which has the blocks `title`, `style` and `body`.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("graphs")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(context)
