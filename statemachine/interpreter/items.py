"""A Map's data: what its ItemReader reads, its ItemBatcher groups and its ResultWriter is given."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

from statemachine import jsontext
from statemachine.errors import did_you_mean
from statemachine.expressions.scope import StateFailure
from statemachine.interpreter.delimited import BadCsv, read_aws_csv, read_saved_csv
from statemachine.jsontext import Json
from statemachine.limits import Limits

# A Map holds all its items at once, so together they may be as large as this many payloads.
MAX_PAYLOADS_OF_ITEMS = 64

Items: TypeAlias = list[Json] | dict[str, Json]  # an object has an item for each member

_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def _unreadable(cause: str) -> StateFailure:
    return StateFailure("States.ItemReaderFailed", cause)


def read_items(
    result: Json, config: Mapping[str, Json], max_items: int, limits: Limits, *, resource: str = ""
) -> Items:
    """The items in what an ItemReader's task returned: the first `max_items`, or all if it is 0."""
    if max_items < 0:
        raise _unreadable(f"MaxItems is {max_items}; give a positive number, or 0 for all items")
    most = min(max_items, 2**62) or None
    if isinstance(result, str):
        items = _items_of_text(result.removeprefix("\ufeff"), config, most, limits, resource)
    else:
        items = _items_at(result, config)
    if isinstance(items, dict):
        return dict(islice(items.items(), most))
    return list(islice(items, most))


def as_list(items: Items) -> list[Json]:
    if isinstance(items, dict):
        return [{"Key": key, "Value": value} for key, value in items.items()]
    return items


def _items_of_text(
    text: str, config: Mapping[str, Json], most: int | None, limits: Limits, resource: str
) -> Iterable[Json]:
    input_type = config.get("InputType", "JSON")
    if input_type == "CSV":
        rules = config.get("CSVRules", "CHECKED" if resource == "file:read" else "AWS")
        read_csv = read_aws_csv if rules == "AWS" else read_saved_csv
        try:
            return read_csv(text, config, most, MAX_PAYLOADS_OF_ITEMS * limits.payload_bytes)
        except BadCsv as error:
            raise _unreadable(str(error)) from None
    if input_type == "JSONL":
        # Not splitlines(): U+2028 and its like may stand unescaped in a JSON string.
        return (
            _parse(line, f"line {number}", limits, "; JSONL has one whole value on each line")
            for number, line in enumerate(text.split("\n"), 1)
            if line.strip()
        )
    if input_type == "JSON":
        hint = "; InputType may also be JSONL, for one value on each line, or CSV"
        document = _parse(text, "the text", limits, hint)
        return _items_at(document, config)
    raise _unreadable(
        f"InputType {input_type} can't be read from text; "
        "have the ItemReader's task return the items as a list"
    )


def _parse(text: str, what: str, limits: Limits, hint: str) -> Json:
    try:
        return jsontext.parse(text, nesting=limits.nesting)
    except jsontext.NotJson as error:
        raise _unreadable(f"{what} is not JSON ({error}){hint}") from None
    except jsontext.TooLarge as error:
        raise _unreadable(f"{what} {error}") from None


def _items_at(value: Json, config: Mapping[str, Json]) -> Items:
    """Follow the ItemsPointer, a JSON Pointer (RFC 6901)."""
    pointer = config.get("ItemsPointer", "")
    if pointer and not pointer.startswith("/"):
        raise _unreadable(f"ItemsPointer is {pointer!r}; write it as in '/data/items'")
    for token in pointer.split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _ARRAY_INDEX.fullmatch(key) and int(key) < len(value):
            value = value[int(key)]
        else:
            near = did_you_mean(key, islice(value, 1000)) if isinstance(value, dict) else ""
            raise _unreadable(f"ItemsPointer {pointer!r} finds nothing at {key!r}{near}")
    input_type = config.get("InputType", "JSON")
    if isinstance(value, list) or (isinstance(value, dict) and input_type == "JSON"):
        return value
    where = f"ItemsPointer {pointer!r} finds" if pointer else "the ItemReader read"
    wanted = "an array or an object" if input_type == "JSON" else f"an array or {input_type} text"
    hint = "; ItemsPointer can select an array inside it" if isinstance(value, dict) else ""
    raise _unreadable(f"{where} {jsontext.brief(value)}, which is not {wanted}{hint}")


def batch_items(
    items: Iterable[Json],
    max_items: int | None,
    max_bytes: int | None,
    batch_input: Json,
    limits: Limits,
) -> list[Json]:
    """Group items, in order, as `{"BatchInput", "Items"}`. `max_bytes` bounds that whole object."""
    for field, setting in (("MaxItemsPerBatch", max_items), ("MaxInputBytesPerBatch", max_bytes)):
        if setting is not None and setting < 1:
            raise StateFailure("States.Runtime", f"{field} is {setting}; give a number above 0")
    shared = {} if batch_input is None else {"BatchInput": batch_input}
    allowed = min(max_bytes or limits.payload_bytes, limits.payload_bytes)
    # Each item is counted with a comma, and the first has none.
    empty = jsontext.size({**shared, "Items": []}) - 1

    batches: list[list[Json]] = []
    used = total = 0
    allowed_in_all = MAX_PAYLOADS_OF_ITEMS * limits.payload_bytes
    for index, item in enumerate(items):
        cost = jsontext.size(item) + 1
        if empty + cost > allowed:
            raise StateFailure(
                "States.DataLimitExceeded",
                f"a batch of item {index} alone is {empty + cost:,} bytes, "
                f"over the limit of {allowed:,} for a batch",
            )
        if not batches or len(batches[-1]) == max_items or used + cost > allowed:
            batches.append([])
            used = empty
            total += empty
        batches[-1].append(item)
        used += cost
        total += cost
        if total > allowed_in_all:
            raise StateFailure(
                "States.DataLimitExceeded",
                f"by item {index}, its batches together are over the limit of {allowed_in_all:,} "
                "bytes; keep what the items share in a variable, not in each item or batch",
            )
    return [{**shared, "Items": batch} for batch in batches]


def shape_results(outcomes: Sequence[Mapping[str, Json]], config: Mapping[str, Json]) -> Json:
    """A Map's results as its WriterConfig asks: an array, or text if OutputType is JSONL.

    A failed iteration has no output, so it keeps its whole record under every Transformation.
    """
    transformation = config.get("Transformation", "COMPACT")
    results: list[Json] = []
    for outcome in outcomes:
        if transformation == "NONE" or outcome["Status"] != "SUCCEEDED":
            results.append(_record(outcome))
        elif transformation == "FLATTEN" and isinstance(outcome["Output"], list):
            results.extend(outcome["Output"])
        else:
            results.append(outcome["Output"])
    if config.get("OutputType") == "JSONL":
        return "".join(jsontext.dumps_unescaped(result) + "\n" for result in results)
    return results


def _record(outcome: Mapping[str, Json]) -> Json:
    """As on AWS, a record holds its input and output as JSON text."""
    return {
        key: jsontext.dumps_unescaped(value) if key in ("Input", "Output") else value
        for key, value in outcome.items()
    }
