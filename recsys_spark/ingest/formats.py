"""What kind of file an input is, and its text as lines."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import pyarrow as pa

from recsys_spark.core.errors import InputError
from recsys_spark.storage.location import Location

MAX_FIELD = 100_000  # bytes
TOO_LONG = f"a field of over {MAX_FIELD:,} bytes"

# By a file's first bytes.
_TABLES = {b"PAR1": "parquet", b"ORC\x0a": "orc", b"ORC\x00": "orc"}
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive: unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save its sheet as CSV",
    b"\xfd7zXZ": "compressed with xz: unpack it",
    b"7z\xbc\xaf": "a 7-Zip archive: unpack it",
    b"Rar!\x1a": "a RAR archive: unpack it",
    b"\x04\x22\x4d\x18": "compressed with LZ4: unpack it",
    b"Obj\x01": "an Avro file: save it as Parquet, or pass it as table:NAME",
    b"ARROW1": "an Arrow (Feather) file: save it as Parquet",
    b"SQLite format": "an SQLite database: export its table as CSV",
}
_SPARK_UNPACKS = {"gzip": ".gz", "bz2": ".bz2"}  # it goes by the name


class Format(NamedTuple):
    kind: str  # parquet, orc, json or text
    compression: str | None = None
    encoding: str = "utf-8"

    def needs_copy(self, file: Location) -> bool:
        """Whether Spark would misread the file as it is. It is then read from a copy in plain UTF-8."""
        suffix = next((each for each in _SPARK_UNPACKS.values() if file.name.endswith(each)), None)
        packed_as_named = _SPARK_UNPACKS.get(self.compression, "") == suffix if self.compression else not suffix
        return self.kind in ("json", "text") and not (packed_as_named and self.encoding in ("utf-8", "utf-8-sig"))


def format_of(file: Location, encoding: str | None) -> Format:
    with file.open() as stream:
        start = stream.read(16)

    def by_signature(table: dict[bytes, str]) -> str | None:
        return next((name for signature, name in table.items() if start.startswith(signature)), None)

    name = file.name.lower()
    if unsupported := by_signature(_UNSUPPORTED):
        workbook = name.endswith((".xlsx", ".xlsm", ".ods"))
        raise InputError(f"{file.name} is {'an Excel workbook: save its sheet as CSV' if workbook else unsupported}")
    if table := by_signature(_TABLES) or (start.startswith(b"ORC") and name.endswith(".orc") and "orc"):
        return Format(table)
    is_json = {"json", "jsonl", "ndjson"} & set(name.split(".")[1:][-2:]) and not name.endswith((".csv", ".tsv"))
    encoding = "utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else encoding or "utf-8"
    return Format("json" if is_json else "text", by_signature(_COMPRESSIONS), encoding)


@contextmanager
def _text(file: Location, form: Format) -> Iterator[IO[str]]:
    with file.open() as raw:
        try:
            stream = pa.input_stream(raw, form.compression) if form.compression else raw
            yield io.TextIOWrapper(stream, form.encoding, "replace", newline="")  # type: ignore[arg-type]
        except (OSError, EOFError) as error:
            raise InputError(f"{file.name} is damaged or cut off: {error}") from None


def lines(file: Location, form: Format) -> Iterator[str]:
    """Bytes that are not in the encoding become U+FFFD, which makes their row a bad one."""
    with _text(file, form) as text:
        for line in iter(lambda: text.readline(10 * MAX_FIELD), ""):
            yield line.removeprefix("\ufeff")


def copy_for_spark(file: Location, form: Format, copy: Location) -> None:
    with copy.replacing() as draft:
        if form.kind in ("json", "text"):
            with open(draft, "w", encoding="utf-8", newline="") as target:
                target.writelines(lines(file, form))
        else:
            with file.open() as source, open(draft, "wb") as binary:
                shutil.copyfileobj(source, binary)
