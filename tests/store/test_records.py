import math
import time
from datetime import UTC, datetime

import pytest

from earwitness.errors import DataError
from earwitness.store.records import Terms, clean_name, parse_expiry


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "a\0", "\ud800", "x" * 201, None])
def test_a_name_must_be_short_printable_text(name):
    with pytest.raises(DataError, match="name"):
        clean_name(name)


def test_an_expiry_is_days_a_date_or_never():
    assert parse_expiry("90d") == pytest.approx(time.time() + 90 * 86400, abs=60)
    assert parse_expiry("2131-12-31T08:00Z") == datetime(2131, 12, 31, 8, tzinfo=UTC).timestamp()
    assert (parse_expiry("never"), parse_expiry(None)) == (math.inf, None)
    for text in ("90", "-1d", "soon", "31/12/2031", ""):
        with pytest.raises(DataError, match="looks like"):
            parse_expiry(text)


@pytest.mark.parametrize(
    "terms", [{"expires": 0}, {"expires": math.nan}, {"expires": 1e13}, {"consent": "\x1b[2J"}, {"consent": "x" * 2001}]
)
def test_bad_terms_are_refused(terms):
    with pytest.raises(DataError):
        Terms(**terms)
