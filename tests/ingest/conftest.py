import pytest

from recsys_spark import config
from recsys_spark.ingest import event_log
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.storage.location import locate


@pytest.fixture
def read(spark, tmp_path):
    def staged(name, content=None, **data):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        settings = config.build({"ratings": name if name.startswith("table:") else str(tmp_path / name), "data": data})
        source, scratch = find_inputs(settings)[0], locate(str(tmp_path / "_scratch"))
        return event_log.staged(source.read(spark, scratch), source, settings, scratch / "rows", scratch / "rejects")

    return staged
