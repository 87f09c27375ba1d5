"""`spark-submit jobs/preprocess.py ...` is `recsys preprocess ...`."""

import sys

from recsys_spark.cli.main import main

sys.exit(main(["preprocess", *sys.argv[1:]]))
