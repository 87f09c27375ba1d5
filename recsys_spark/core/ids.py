"""Matching IDs across tables: an ID is converted to the type of the column that it is compared with.

So the text "12" and the numbers 12 and 12.0 match each other, and a change of file type breaks nothing. "012" matches
the number 12, but not the text "12". The texts "12" and "12.0" match too, as pandas writes either. Each function for
Arrow has a Spark equivalent.
"""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType

Ids: TypeAlias = pa.Array | pa.ChunkedArray | list[str]

_WHOLE = r"^\+?(-?\d{1,19})(\.0*)?$"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_LARGEST_WHOLE = 2.0**63
PLAIN, DECIMAL = r"^(-?\d+)$", r"^(-?\d+)\.0$"  # the two spellings of a whole number as text


def without_decimal(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, DECIMAL, r"\1") if pc.any(pc.ends_with(text, ".0")).as_py() else text


def as_text(ids: Ids) -> pa.Array:
    ids = pa.array(ids, pa.string()) if isinstance(ids, list) else ids
    ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    if not pa.types.is_floating(ids.type):
        return ids.cast(pa.string())
    whole = pc.and_(
        pc.equal(pc.floor(ids), ids), pc.less(pc.abs(ids), _LARGEST_WHOLE)
    )  # pandas turns the ID 7 into 7.0
    return pc.coalesce(pc.if_else(whole, ids, None).cast(pa.int64()).cast(pa.string()), ids.cast(pa.string()))


def converted(ids: Ids, kind: pa.DataType) -> pa.Array:
    """The IDs as type `kind`; null where one cannot be converted."""
    if not isinstance(ids, list) and ids.type == kind:
        return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    text = as_text(ids)
    if pa.types.is_integer(kind):
        digits = pc.if_else(
            pc.match_substring_regex(text, _WHOLE), pc.replace_substring_regex(text, _WHOLE, r"\1"), None
        )
        wide, limits = pa.decimal128(20), np.iinfo(kind.to_pandas_dtype())
        numbers, (low, high) = digits.cast(wide), pa.array([str(limits.min), str(limits.max)]).cast(wide)
        return pc.if_else(pc.and_(pc.greater_equal(numbers, low), pc.less_equal(numbers, high)), numbers, None).cast(
            kind
        )
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
    return text.cast(kind, safe=False)


def positions(ids: Ids, among: pa.ChunkedArray) -> np.ndarray:
    """The position of each ID in `among`, or -1."""
    sides = converted(ids, among.type), among.combine_chunks()
    if is_text(among.type):
        sides = without_decimal(sides[0]), without_decimal(sides[1])
    return pc.index_in(*sides, skip_nulls=True).fill_null(-1).to_numpy()


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def spellings(ids: Ids, kind: pa.DataType) -> pa.Array:
    """Every value of type `kind` that is one of these IDs."""
    wanted = converted(ids, kind).drop_null()
    if is_text(wanted.type):
        wanted = pa.concat_arrays([without_decimal(wanted), pc.replace_substring_regex(wanted, PLAIN, r"\1.0")])
    return wanted


def is_in(table: pa.Schema, column: str, ids: Ids) -> pc.Expression:
    """A filter for the rows of a table whose `column` holds one of these IDs."""
    return pc.field(column).isin(spellings(ids, table.field(column).type))


def as_text_column(table: "DataFrame", name: str) -> "Column":
    from pyspark.sql import functions as F

    return F.expr(_text_sql(table, name))


def respelled(text: "Column", decimal: bool = False) -> "Column":
    """Text IDs, with each whole number written as 7.0 if `decimal`, and otherwise as 7."""
    from pyspark.sql import functions as F

    if decimal:
        return F.regexp_replace(text, PLAIN, "$1.0")
    return F.when(text.endswith(".0"), F.regexp_replace(text, DECIMAL, "$1")).otherwise(text)


def converted_column(table: "DataFrame", name: str, kind: "DataType", decimal: bool | None = None) -> "Column":
    """The IDs as type `kind`; null where one cannot be converted. With `decimal`, text is `respelled`."""
    from pyspark.sql import functions as F
    from pyspark.sql.types import IntegralType, StringType

    if decimal is not None and isinstance(kind, StringType):
        return respelled(as_text_column(table, name), decimal)

    text = name if table.schema[name].dataType == kind else _text_sql(table, name)
    if text != name and isinstance(kind, IntegralType):
        text = f"regexp_extract({text}, r'{_WHOLE}', 1)"
    return F.expr(f"try_cast({text} as {kind.simpleString()})")


def _text_sql(table: "DataFrame", name: str) -> str:
    from pyspark.sql.types import FractionalType

    text = f"cast({name} as string)"
    if isinstance(table.schema[name].dataType, FractionalType):
        return f"coalesce(if({name} % 1 = 0, cast(try_cast({name} as bigint) as string), null), {text})"
    return text
