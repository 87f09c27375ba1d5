"""`spark-submit jobs/predict.py ...` is `recsys predict ...`."""

import sys

from recsys_spark.cli.main import main

sys.exit(main(["predict", *sys.argv[1:]]))
