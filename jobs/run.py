"""`spark-submit jobs/run.py ...` is `recsys run ...`."""

import sys

from recsys_spark.cli import main

sys.exit(main(["run", *sys.argv[1:]]))
