"""`spark-submit jobs/score.py ...` is `recsys score ...`."""

import sys

from recsys_spark.cli.main import main

sys.exit(main(["score", *sys.argv[1:]]))
