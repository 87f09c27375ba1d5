import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from recsys_spark.core.ids import is_in
from recsys_spark.storage.location import locate


@pytest.mark.parametrize(
    ("condition", "ids", "groups"),
    [
        (lambda schema: is_in(schema, "id", ["25"]), [25], [2]),
        (pc.field("id").isin([3, 39]), [3, 39], [0, 3]),
        (pc.field("id") < 0, [], []),
    ],
)
def test_a_filter_decodes_only_the_row_groups_that_match(tmp_path, monkeypatch, condition, ids, groups):
    pq.write_table(pa.table({"id": range(40), "twice": range(0, 80, 2)}), tmp_path / "a [1].parquet", row_group_size=10)
    decoded, batches = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *args: decoded.extend(args[2]) or batches(*args))
    found = locate(str(tmp_path)).read_table(filters=condition)
    assert (found.to_pydict(), decoded) == ({"id": ids, "twice": [2 * each for each in ids]}, groups)
