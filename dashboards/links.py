"""The names of the site's files, and links into them."""

import hashlib
import re
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import pandas as pd

from farm.analysis.overview.review import ReviewedComparison
from farm.model.run.manifest import Manifest

__all__ = ["case_link", "pair_key", "pair_link", "run_link", "with_links"]

_KEY_BYTES = 5

_PLACE = {"run": "run_id", "env": "environment", "sku": "device_name", "card": "device_uuid"}


def pair_key(pair: ReviewedComparison) -> str:
    """The same in the next build, so that a link outlasts the next run."""
    words = pair.occasion, pair.since.run_id, pair.base, pair.candidate
    return hashlib.blake2b(repr(words).encode(), digest_size=_KEY_BYTES).hexdigest()


def pair_link(pair: ReviewedComparison, **state: object) -> str:
    return _link(f"comparison-{pair_key(pair)}.html", state)


def run_link(page: str, run: Manifest, **state: object) -> str:
    return _link(f"{page}-{re.sub(r'[^0-9A-Za-z-]', '_', run.run_id)}.html", state)


def case_link(case_id: str, **state: object) -> str:
    return _link("case.html", {"id": case_id, **state})


def with_links(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the `link` to each result on its case's page."""
    places = list(
        zip(*(rows[column].fillna("").tolist() for column in _PLACE.values()), strict=True)
    )
    # Thousands of results have a few places, and quoting is slow.
    tails = {place: _fragment(dict(zip(_PLACE, place, strict=True))) for place in set(places)}
    ids = rows["case_id"].tolist()
    links = [f"case.html#id={case}&{tails[place]}" for case, place in zip(ids, places, strict=True)]
    return rows.assign(link=links)


def _link(page: str, state: Mapping[str, object]) -> str:
    return f"{page}#{_fragment(state)}".removesuffix("#")


def _fragment(state: Mapping[str, object]) -> str:
    return urlencode({key: value for key, value in state.items() if value}, quote_via=quote)
