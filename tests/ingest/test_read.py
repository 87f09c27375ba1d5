"""Files as people really save them give the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys_spark import config
from recsys_spark.core.errors import InputError
from recsys_spark.dataset import item_table
from recsys_spark.ingest import clean, columns, packing
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import locate

ROWS = [("0012", "NA", 4.5, 1_600_000_000), ("7", "3000000000", 0.5, 1_600_086_400), ("7", "a-b", 3.0, 1_600_172_800)]
HEADER = "userId,movieId,rating,timestamp\n"
DATES = ["2020-09-13 12:26:40", "2020-09-14T12:26:40Z", "2020-09-15T14:26:40+02:00"]


def text(pattern, header=HEADER):
    return header + "".join(
        pattern.format(*row, comma=str(row[2]).replace(".", ","), date=date)
        for row, date in zip(ROWS, DATES, strict=True)
    )


CLEAN = text("{},{},{},{}\n")
FORMS = {
    "clean.csv": CLEAN,
    "excel.csv": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n\r\n",
    "titled.csv": "Ratings, exported 2020\n\n" + CLEAN.replace(",", ", "),
    "quoted.csv": text('"{}","{}","{}","{}","a, ""b""\nc"\n', '\ufeff"User-ID","ISBN","Book-Rating","Time","review"\n'),
    "semicolons.csv": text("{0};{1};{comma};{3}\n", HEADER.replace(",", ";")),
    "bare semicolons.csv": text("{0};{1};{comma};{3}\n", ""),
    "u.data": text("{}\t{}\t{}\t{}\n", ""),
    "ratings.dat": text("{}::{}::{}::{}\n", ""),
    "spaces.txt": text("{} {} {} {}\n", ""),
    "aligned.txt": text(" {:8} {:12} {}   {}\n", "user  item  rating  time\n"),
    "reordered.csv": text("{3}000,{2},{1},{0}\n", "timestamp,rating,movie_id,user_id\n"),
    "dates.csv": text("{0},{1},{2},{date}\n"),
    "mixed ends.csv": CLEAN.replace("\n", "\r\n", 1).replace("NA", '"NA"'),
    "returns.csv": CLEAN.replace("\n", "\r").replace("NA", '"NA"'),
    "bars.txt": text("{0}|{1}|{comma}|{3}\n", ""),
    "wordy title.csv": "Ratings by user, movie, and date\n" + CLEAN,
    "joined.csv": CLEAN.replace("7,a-b", HEADER + "7,a-b"),
    "clean.csv.gz": gzip.compress(CLEAN.encode()),
    "gzip by another name.csv": gzip.compress(CLEAN.encode()),
    "clean.csv.bz2": bz2.compress(CLEAN.encode()),
    "clean.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "typed.inter": text("{}\t{}\t{}\t{}\n", "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"),
    "indexed.csv": text("7,{},{},{},{}\n", "," + HEADER),
    "watch time.csv": text("{0},{1},{2},2400,{date}\n", "user,item,rating,time,date\n"),
    "rows.JSONL": "".join(json.dumps(dict(zip(HEADER.strip().split(","), row, strict=True))) + "\n" for row in ROWS),
}


def rows_of(staged):
    ids = [row.item_id for row in staged.items.collect()]
    items = dict(zip(packing.item_keys(pa.array(ids)).tolist(), ids, strict=True))
    return sorted(
        (user, items[key], value, time if staged.last_time is not None else None)
        for user, events in staged.pieces.collect()
        for key, value, time, *_ in np.frombuffer(events, staged.packing.dtype).tolist()
    )


@pytest.mark.parametrize("name", FORMS)
def test_a_form_reads_as_the_clean_file(read, name):
    assert rows_of(read(name, FORMS[name])) == ROWS


@pytest.mark.parametrize(
    ("content", "data"),
    [
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (text("{1},{0},x,{2},{3}\n", "Film,Who,Note,Given,time\n"), {"columns": "user_id:who,rating:Given"}),
        (
            text("{1},{0},{2},{3}\n", "A,B,C,D\n"),
            {"columns": {"user_id": "B", "item_id": "A", "rating": "C", "timestamp": "D"}},
        ),
        (CLEAN + "8,1,1,1600000000\n", {"query": "SELECT * FROM raw WHERE userId <> '8';"}),
        (text("{1},{0},x,{2},{3}\n", "a,b,c,d,e\n"), {"columns": "item_id,user_id,_,rating,timestamp"}),
        (text("{1},{0},{2},{3}\n", ""), {"columns": "item_id,user_id,rating,timestamp"}),
        (text("{1},{0},{2},{3}\n"), {"columns": "item_id,user_id,rating,timestamp"}),
        (
            HEADER + "".join(f"{u},{i},{r},{13 + at}/09/2020 12:26:40\n" for at, (u, i, r, _) in enumerate(ROWS)),
            {"time_format": "dd/MM/yyyy HH:mm:ss"},
        ),
    ],
)
def test_a_setting_resolves_what_is_ambiguous(read, content, data):
    assert rows_of(read("r.csv", content, **data)) == ROWS


def test_folders_globs_parquet_and_catalog_tables(read, spark, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER.strip().split(","))
    (tmp_path / "days").mkdir()
    frame[:1].to_csv(tmp_path / "days/1.csv", index=False)
    frame[1:].iloc[:, ::-1].to_csv(tmp_path / "days/2.csv", index=False)
    frame.assign(timestamp=pd.to_datetime(frame["timestamp"], unit="s")).to_parquet(tmp_path / "r.parquet")
    frame.to_parquet(tmp_path / "parts", partition_cols=["timestamp"])
    spark.createDataFrame(frame).createOrReplaceTempView("some_ratings")
    spark.table("some_ratings").write.orc(f"{tmp_path}/orc")
    spark.table("some_ratings").write.partitionBy("timestamp").csv(f"{tmp_path}/dated", header=True)
    frame.set_axis([5, 9, 2]).to_parquet(tmp_path / "filtered.parquet")
    forms = "days days/*.csv r.parquet parts parts/*/*.parquet table:some_ratings orc dated dated/* filtered.parquet"
    for name in forms.split():
        assert rows_of(read(name)) == ROWS, name


@pytest.mark.parametrize(
    ("content", "feedback", "liked_above", "timed"),
    [
        ("user,item,rating\n1,1,-10\n1,2,10\n", "ratings", 6, False),
        ("user,item,rating,timestamp\n1,1,0,\n1,2,10,\n", "ratings", 6, False),
        ("user,artist,plays\n1,1,5000\n", "counts", 0, False),
        ("user,item,time,page\n1,1,20200913,home\n", "clicks", 0, True),
        ("1,1,1600000000\n", "clicks", 0, True),
        ("1,1\n", "clicks", 0, False),
    ],
)
def test_feedback_follows_from_the_columns(read, content, feedback, liked_above, timed):
    staged = read("r.csv", content)
    assert (staged.scale.feedback, staged.scale.liked_above, staged.last_time is not None) == (
        feedback,
        liked_above,
        timed,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        ("", "is empty"),
        (HEADER, "holds no rows"),
        ("userId,rating\n1,4\n", "no item_id column.*data.columns"),
        ("user,item,grade\n1,2,4\n", '"grade" holds numbers'),
        ("user_id,userId,item,rating\n1,1,2,4\n", "2 columns that could be user_id"),
        ("1,2,3,4,5\n", "no header.*data.columns"),
        ("user;item;plays\n1;2;1.200\n", 'line 2: count "1.200" is ambiguous'),
        ("user,item,date\n1,2,44160\n", "data.time_format=spreadsheet"),
        ('user\titem\trating\ttext\n1\t1\t4\t"Good\n2\t2\t4\tx\n3\t3\t4\t12"\n', "a quote is left open"),
        ("user,item,rating,seen_date\n1,2,4,2020-01-01\n", '"seen_date" holds times'),
        ("alice,apple,\nbob,pear,4\nbob,fig,4\n", "line 1: rating is missing"),
        (CLEAN + "8,1,4,1600000000\n" * 30 + "8,2,4,9999-12-31\n", "1 rows of r.csv are dated in the future"),
        ("1,2,4000\n", "data.feedback=counts"),
        (CLEAN + "\n8,1,four,1600000000\n", 'r.csv line 6: rating "four" is not a number'),
        (CLEAN + "8,1,NaN,1600000000\n", 'line 5: rating "NaN"'),
        (CLEAN + '8,1,"1,234",1600000000\n', 'line 5: rating "1,234"'),
        (CLEAN + "8,,4,1600000000\n", "line 5: item_id is missing"),
        (HEADER + ",1,4,1600000000\n", "every row of r.csv is a guest's"),
        (CLEAN + "8,1,4", "line 5: timestamp is missing"),
        (CLEAN + "8,1,4,5,1600000000\n", "line 5: more than 4 fields"),
        (CLEAN + "8,1,4,01/02/2020\n", "line 5.*data.time_format"),
        (CLEAN + f"{'8' * 2000},1,4,1600000000\n", "line 5.*longer than the limit"),
        (CLEAN + f"{'8' * 300_000},1,4,1600000000\n", "field of over"),
        ((CLEAN + "é,1,4,1600000000\n").encode("latin-1"), "data.encoding"),
        ((CLEAN + "8,1,4,1600000000\n" * 5000 + "é,1,4,1600000000\n").encode("latin-1"), "data.encoding"),
        (b"PAR1 cut off", "cannot read r.csv"),
        (b"PK\x03\x04", "a zip archive"),
        (CLEAN + "8,9.88E+12,4,1600000000\n", "line 5.*rounded by a spreadsheet"),
        (CLEAN + "8,1,4,1600000000\n" * 300 + f"8,1,4,{'1' * 30_000_000}\n", "field of over"),
        (CLEAN + "8,1,4,1600000000\n" * 30 + "8,2,4,16000", "date from 1970.*cut off"),
        ("7:\n1,4,2020-01-01\n2,4,2020-01-01\n", '"7:" is neither a title nor a row'),
        (
            CLEAN + "8,1,x,1600000000\n" * 2 + "8,,4,1600000000\n",
            "(?s)3 of 6.*2 like.*not a number.*1 like.*item_id is",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_names_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read("r.csv", content)


@pytest.mark.parametrize(
    ("content", "kind", "ids"),
    [
        ("1::Heat::Crime\n2::The Game (1997)::Comedy\n", columns.CATALOGUE, ["1", "2"]),
        ("1,Heat,Crime\n2,Akira,Anime\n", columns.CATALOGUE, ["1", "2"]),
        ("Toy Story\nStar Wars\n", columns.ITEM_LIST, ["Toy Story", "Star Wars"]),
    ],
)
def test_words_in_the_data_are_no_header_or_separator(spark, tmp_path, content, kind, ids):
    (tmp_path / "items").write_text(content)
    assert [
        row["item_id"]
        for row in Source.of(str(tmp_path / "items"), kind).read(spark, locate(str(tmp_path / "_copies"))).collect()
    ] == ids


def test_a_cut_off_gzip_and_broken_json_are_refused(read):
    many = HEADER + "".join(f"{at},{at * 7919 % 1000},4,1600000000\n" for at in range(50_000))
    with pytest.raises(InputError, match=r"r\.csv\.gz"):
        read("r.csv.gz", gzip.compress(many.encode())[:-2000])
    with pytest.raises(InputError, match="not JSON"):
        read("r.jsonl", FORMS["rows.JSONL"] + '{"userId": \n')


def test_tolerated_bad_rows_are_kept_in_a_rejects_table(read, tmp_path):
    staged = read("r.csv", CLEAN + "8,1,four,1600000000\n", max_bad_share=0.3)
    assert (rows_of(staged), staged.counts["rejected_rows"]) == (ROWS, 1)
    assert pd.read_parquet(tmp_path / "_scratch/rejects")["fields"][0][:3].tolist() == ["8", "1", "four"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "u.data": b"1\t1\t5\t874965758\n",
            "u.item": b"1|Caf\xe9, Le (1995)|01-Jan-1995||http://x|0|1|0|0|0|1" + b"|0" * 13,
        },
        {
            "ratings.dat": b"1::1::5::874965758\n",
            "users.dat": b"1::F::1::10::48067\n",
            "movies.dat": b"1::Caf\xe9, Le (1995)::Action|Comedy\n",
        },
        {"ratings.dat": b"1::1::5::874965758\n", "movies.dat": "1::Café, Le (1995)::Action|Comedy\n".encode()},
        {
            "ratings.csv": b"userId,movieId,rating\n1,1,5\n",
            "movies.csv": 'genre,title,id\nAction|Comedy,"Café, Le (1995)",1\n'.encode(),
        },
    ],
)
def test_a_movielens_folder_brings_its_catalogue(spark, tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    ratings, movies, _ = find_inputs(config.build({"ratings": str(tmp_path)}))
    listed, events = (
        clean.catalogue(movies.read(spark, locate(str(tmp_path / "_copies")))),
        ratings.read(spark, locate(str(tmp_path / "_copies"))),
    )
    found = item_table.all_items(events.select("item_id"), listed, False)
    found = found.select("item_id", "title", "genres", "year", "problem").collect()
    assert list(map(tuple, found)) == [("1", "Café, Le (1995)", "Action|Comedy", 1995, None)]
    assert ratings.read(spark, locate(str(tmp_path / "_copies"))).head()["rating"] == "5"
