"""The peer of a whole run: Spark ALS fitted, asked for ten items a user, and written. Seen items are left in.

python benchmarks/plain_spark.py RATINGS.csv FOLDER
"""

import json
import os
import sys
import time
from ctypes.util import find_library

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

if not find_library("blas"):  # Spark ALS takes about 1.6 times as long without it
    sys.exit("the peer needs a native BLAS: apt-get install libopenblas0-serial")

ratings_file, folder = sys.argv[1:]
cores = os.cpu_count()
spark = (
    SparkSession.builder.config("spark.driver.memory", "10g")
    .config("spark.driver.extraJavaOptions", "-XX:+UseParallelGC")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .config("spark.log.level", "OFF")
    .config("spark.sql.shuffle.partitions", 2 * cores)
    .getOrCreate()
)
spark.sparkContext.setCheckpointDir(f"{folder}/checkpoints")
ratings = spark.read.csv(ratings_file, "user int, item int, rating float, time long", header=True)
ratings = ratings.select("user", "item", F.lit(1.0).alias("rating")).cache()
ratings.count()

als = ALS(
    rank=64, maxIter=10, regParam=0.05, implicitPrefs=True, alpha=5, numUserBlocks=cores, numItemBlocks=cores, seed=0
)
model = als.fit(ratings)
fitted = time.perf_counter()
lists = model.recommendForAllUsers(10).select("user", F.posexplode("recommendations"))
lists.select("user", "pos", "col.*").write.parquet(f"{folder}/lists")
with open(f"{folder}/seconds.json", "w") as file:
    json.dump({"recommend": time.perf_counter() - fitted}, file)
