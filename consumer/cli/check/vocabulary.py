"""The names that people give to fields and to types of event."""

import re
from functools import cache

from consumer.settings.paths import Match, Path

UNSUITED = 10_000

# The likeliest first, each without its "id" or "name": OpenRTB has `cid` and `crid`.
_NAMES = {
    "experiment": "experiment exp abtest splittest test featureflag flag feature promotion promo "
    "campaign cid placement slot",
    "arm": "arm variant variation treatment creative crid flagresponse flagvalue ad banner bucket "
    "group cohort version choice offer item",
    "type": "event eventtype type action kind schema name",
    "status": "status state isrefund refund refunded isrefunded",
    "impression_id": "impression imp exposure decision view pageview request auction bid page",
    "unit": "unit user userid anonymous pseudo distinct visitor customer client member account "
    "subscriber shopper buyer player uid device deviceid cookie ifa",
    "reward": "reward revenue total grandtotal totalprice ordervalue totalvalue amount subtotal "
    "sum paid gmv",
    # A click may have one of these too, so they are amounts only beside an order's id.
    "price": "value price",
    "reward_id": "reward order orderid transaction txn purchase invoice receipt payment charge "
    "booking conversion",
    "own_id": "event message insert click",  # of the event itself, so it joins nothing
    "time": "timestamp derivedtstamp eventtime eventtimestamp occurredat originaltimestamp time "
    "ts datetime tstamp createdat at when date",
    "holdout": "holdout isholdout",
}
# Avro's JSON wraps a union's value in its type, and GA4 and OpenTelemetry do likewise.
_WRAPPER = re.compile(r"(string|int|long|float|double|bytes|bool|boolean)(_?value)?", re.I)
_SUFFIXES = ["", "id", "key", "uuid", "no", "number", "nr", "ref", "code", "name", "slug"]
_UNITS = re.compile("ms|millis|micros|utc|usd|eur|gbp|cents|minor|in|v")
_NOT_THE_TOTAL = re.compile("tax|ship|discount|refund|quantity|items|count$|ltv|lifetime|fee")
_NOT_MONEY = re.compile("^(lat|lon|lng)|weight|score|rate$|rating|version|duration|percent")
_ENVELOPE = re.compile("payload|after|data|body|object|properties")
_BATCH = re.compile(
    "batch|events|records|messages|data|hits|payload|clicks|orders|purchases|conversions"
)

# Types of event. The first that matches says what a type is.
IMPRESSION, CLICK, ORDER, REFUND = "impression", "click", "order", "refund"
CONVERSION, OTHER = "conversion", "other"
_TYPES = [
    (REFUND, r"refund|chargeback|\breturn(ed)?$"),
    (OTHER, r"cancel|fail|start|begin|updat|abandon|ship|transaction item|hover|scroll|ping\b"),
    (CLICK, r"click|\btap|select (promotion|content)"),
    (IMPRESSION, r"impr|view|show|display|expos|serve|assign|render|\bseen"),
    (ORDER, r"order|purchase|transaction|payment|\bpaid|checkout complete|booking|\bsale|reven"),
    (CONVERSION, r"conver|sign(ed)? ?up|subscri|regist|\blead|install|reward"),
    (OTHER, r"^(page|screen|identify|group|alias)$|heartbeat|cart|basket|\badded|search|log ?in"),
]


@cache
def rank(field: str, path: Path) -> int:
    """Lower is likelier. "adId", "ad.id" and "ad_name" are all "ad", and "top_ad" nearly so."""
    names, (*outer, last) = _NAMES[field].split(), _steps(path) or [[]]
    if field in ("reward", "price") and _NOT_THE_TOTAL.search("".join(last)):
        return UNSUITED
    if field == "type" and last == ["name"]:
        outer = []
    is_bare = len(last) == 1 and last[0] in _SUFFIXES and last[0] not in names
    words = [*outer[-1], *last] if is_bare and outer else last
    suffix = words[-1] if len(words) > 1 and words[-1] in _SUFFIXES else ""
    stem = words[:-1] if suffix else words
    if suffix and field in ("reward", "price", "time"):
        return UNSUITED
    if suffix in ("name", "slug") and field in ("unit", "reward_id", "impression_id"):
        return UNSUITED
    for first in range(len(stem)):
        if (ending := "".join(stem[first:])) in names:
            return 1000 * bool(first) + 20 * names.index(ending) + _SUFFIXES.index(suffix)
    return UNSUITED


def suits(field: str, path: Path) -> bool:
    return rank(field, path) < UNSUITED


def suits_any(path: Path) -> bool:
    return is_id(path) or any(suits(field, path) for field in _NAMES)


def is_id(path: Path) -> bool:
    return bool(re.search("(id|key|token|ref)$", last_name(path)))


def is_own_id(path: Path) -> bool:
    """Of the event itself."""
    is_outermost = all(_ENVELOPE.fullmatch(str(step)) for step in path[:-1])
    return suits("own_id", path) or (is_outermost and path[-1] in ("id", "uuid", "_id"))


def may_be_total(path: Path) -> bool:
    name = last_name(path)
    return not (suits_any(path) or _NOT_THE_TOTAL.search(name) or _NOT_MONEY.search(name))


def is_refund(path: Path, value: str) -> bool:
    is_flag = kind_of(last_name(path)) == REFUND
    return value in ("true", "1") if is_flag else kind_of(value) == REFUND


def is_unpaid(value: str) -> bool:
    return bool(re.search("fail|declin|cancel|reject|denied|void|expired", value.lower()))


def is_refunds_topic(topic: str) -> bool:
    return kind_of(topic) == REFUND and "and" not in _words(topic)


def mentions(type_: str, name: str) -> bool:
    """Whether a type has every word of a goal's name, as "Added to Cart" has of "cart"."""
    return bool(_words(name)) and set(_words(name)) <= set(_words(type_))


def is_batch(path: Path) -> bool:
    """Whether a list of this name holds events, and not the parts of one."""
    return bool(_BATCH.fullmatch(last_name(path)))


def last_name(path: Path) -> str:
    return "".join((_steps(path) or [[]])[-1])


def kind_of(type_: str) -> str | None:
    spaced = " ".join(_words(type_))
    return next((kind for kind, pattern in _TYPES if re.search(pattern, spaced)), None)


def _steps(path: Path) -> list[list[str]]:
    """The words of each step that says something."""
    names: list[str] = []
    for before, step in zip((None, *path), path, strict=False):
        if isinstance(step, Match):
            names.append(step.value.partition("/jsonschema")[0])
        elif isinstance(step, str):
            is_content = isinstance(before, Match) and step in ("value", "data")
            if not is_content and not (names and _WRAPPER.fullmatch(step)):
                names.append(step)
    steps = ([word for word in _words(name) if not _UNITS.fullmatch(word)] for name in names)
    return [words for words in steps if words]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
