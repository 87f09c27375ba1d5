"""`spark-submit jobs/run.py ...` is `recsys run ...`."""

import sys

from recsys_spark.cli.main import main

sys.exit(main(["run", *sys.argv[1:]]))
