"""Turn the address of a web page that shows a model into the location of the model itself."""

import re
from urllib.parse import unquote

HUB = r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)"
# A `resolve` address is the file itself, and is downloaded as any other.
HUB_PAGE = re.compile(
    rf"{HUB}/(?!datasets/|spaces/)(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:/(?:blob|tree|raw)/(?P<revision>refs/(?:pr|convert)/[^/?#]+|[^/?#]+)(?P<path>/[^?#]*)?)?/?(?:[?#].*)?"
)
# Pages of other repositories, and the word that takes the place of `blob` in the file's address.
FILE_PAGES = {
    rf"({HUB}/(?:datasets|spaces)/[^/]+/[^/]+)/blob/": "resolve",
    r"(https://github\.com/[^/]+/[^/]+)/blob/": "raw",
}


def address_of(typed: str) -> tuple[str, str | None]:
    """Return the model's location and its revision. Anything that is not such a page is returned as it is."""
    if page := HUB_PAGE.fullmatch(typed):
        revision = unquote(page["revision"] or "main")
        location = f"hf://{page['repo']}{unquote(page['path'] or '')}".rstrip("/")
        return location, None if revision == "main" else revision
    for pattern, word in FILE_PAGES.items():
        if page := re.match(pattern, typed):
            return f"{page[1]}/{word}/{typed[page.end() :]}", None
    return typed, None
