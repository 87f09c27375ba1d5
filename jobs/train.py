"""`spark-submit jobs/train.py ...` is `recsys train ...`."""

import sys

from recsys_spark.cli.main import main

sys.exit(main(["train", *sys.argv[1:]]))
