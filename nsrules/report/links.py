"""The web address of an entity. It is always an http(s) address, whatever the entity's name is."""

import re
from urllib.parse import quote

from nsrules.errors import InputError

_WEB_ADDRESS = re.compile(r"https?://[^\s/\\?#]\S*", re.IGNORECASE | re.ASCII)
_URL_SYNTAX = "%/:?#[]@!$&'()*+,;="  # the characters that keep their meaning in an IRI


def check_template(template: str | None) -> None:
    """Raise an `InputError` unless the `template` is None, or a web address with {id} in it."""
    if template is not None and not (_WEB_ADDRESS.fullmatch(template) and "{id}" in template):
        raise InputError(
            "link must be an http:// or https:// address with {id} in it and no spaces, such as "
            f"https://www.wikidata.org/wiki/{{id}}; got {template!r}."
        )


def address_of(name: str, template: str | None) -> str | None:
    """Return the `template` with the quoted name for {id}. Without one, return the name if it is a web address."""
    if template is not None:
        return template.replace("{id}", quote(name, safe=""))
    return quote(name, safe=_URL_SYNTAX) if _WEB_ADDRESS.fullmatch(name) else None
