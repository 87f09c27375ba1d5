"""Files that have not changed are not read again, and the dataset is that of a fresh run."""

import pandas as pd
import pytest
from planted import planted

from recsys_spark import config
from recsys_spark.core.errors import InputError
from recsys_spark.dataset import prepare
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Output

RATINGS = planted(60)[0].sort_values("timestamp")
DAYS = [RATINGS[at * 288 : (at + 1) * 288] for at in range(5)]


@pytest.fixture
def night(spark, tmp_path):
    """Prepare the folder's files. Returns the dataset, and how many of them were read."""
    (tmp_path / "in").mkdir()

    def call(output="out", **values):
        settings, store = config.build({"ratings": str(tmp_path / "in")} | values), Output(str(tmp_path / output))
        before = {part.id for part in store.finished("staged")}
        dataset = prepare.prepare(spark, settings, store, find_inputs(settings), split_it=False)
        return dataset, sum(len(part.manifest["files"]) for part in store.finished("staged") if part.id not in before)

    return call


def content(dataset):
    users = (dataset.location / "users").read_table().sort_by("user_idx").to_pylist()
    facts = {name: dataset.manifest[name] for name in ("counts", "scale", "first_time", "last_time", "distributions")}
    return users, dataset.catalogue.to_pylist(), facts


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_only_new_and_changed_files_are_read(night, tmp_path, form):
    def save(day, rows):
        getattr(rows, f"to_{form}")(tmp_path / f"in/{day}.{form}", index=False)

    for day in range(4):
        save(day, DAYS[day])
    assert night(as_of="2022-01-01")[1] == 4
    save(4, DAYS[4].assign(userId=DAYS[4]["userId"] + 1000, movieId=999 + DAYS[4]["movieId"], rating=3))
    dataset, read = night(as_of="2022-01-02")
    assert read == 1 and content(dataset) == content(night("fresh", as_of="2022-01-02")[0])
    save(0, DAYS[0][5:])
    assert night()[1] == 4
    (tmp_path / f"in/1.{form}").unlink()
    dataset, read = night()
    assert read == 0 and dataset.counts["events"] == 4 * 288 - 5


def test_a_cut_an_erasure_or_another_reading_reads_everything_again(night, tmp_path):
    for day in range(2):
        DAYS[day].to_csv(tmp_path / f"in/{day}.csv", index=False)
    cut = int(DAYS[1]["timestamp"].iloc[100])
    assert night(as_of=cut)[0].counts["events"] == 388
    dataset, read = night()
    assert (dataset.counts["events"], read) == (576, 2) and night(as_of=cut + 1)[0].counts["events"] == 389
    assert night(**{"data.feedback": "clicks"})[1] == 2
    user = DAYS[0]["userId"].iloc[0]
    erased_users.record(Output(str(tmp_path / "out")), [str(user)])
    assert night()[0].counts["events"] == (pd.concat(DAYS[:2])["userId"] != user).sum()


def test_bad_rows_and_suspect_columns_count_across_kept_files(night, tmp_path):
    (tmp_path / "in/0.csv").write_text("user,item,liked2\n1,1,yes\n1,2,yes\n2,,yes\n")
    night(**{"data.max_bad_share": 0.5})
    (tmp_path / "in/1.csv").write_text("user,item,liked2\n3,1,yes\n")
    dataset, read = night(**{"data.max_bad_share": 0.5})
    assert (read, dataset.counts["rejected_rows"], dataset.counts["events"]) == (1, 1, 3)
    (tmp_path / "in/2.csv").write_text("user,item,liked2\n3,2,no\n")
    with pytest.raises(InputError, match="yes or no"):
        night(**{"data.max_bad_share": 0.5})


def test_kinds_in_another_order_and_a_file_with_no_rating_change_nothing(night, tmp_path):
    (tmp_path / "in/0.csv").write_text("user,item,event\n1,1,glance\n1,2,enrol\n")
    night(**{"events.weights": "glance:1,enrol:10"})
    (tmp_path / "in/1.csv").write_text("user,item,event\n2,1,glance\n")
    assert night(**{"events.weights": "enrol:10,glance:1"})[0].users([0]).values.tolist() == [1, 10]
    (tmp_path / "in/1.csv").unlink()
    for day, rows in enumerate(("1,1,4\n1,2,5\n", "2,1,0\n")):
        (tmp_path / f"in/{day}.csv").write_text(f"user,item,rating\n{rows}")
        dataset = night(**{"data.unrated": "0"})[0]
    assert (dataset.scale.low, dataset.counts["unrated_rows"]) == (4, 1)
