"""The product and its peers side by side. Prints a Markdown table.

python benchmarks/speed.py [--data FOLDER] [--repeats 3] [WORK:DATA ...]

WORK is a function of speed_als.py, speed_ratings.py or speed_networks.py.
DATA is a shape of `recsys generate` (1m, 5m, 10m, 33m), or a real set in --data.
A time is the median of the repeats. Memory is the most that the work added to this process; for a whole command,
it is the peak of all its processes together.
"""

import argparse

import speed_als
import speed_networks
import speed_ratings
from timing import REAL, cleanup, options, sgemm_rate

from recsys_spark.core.threads import CORES

EVERYTHING = [
    *(f"{work}:{data}" for work in ("svd", "nmf", "bayesian_mf") for data in (*REAL, "1m")),
    *(
        "als:1m",
        "als:10m",
        "als:33m",
        "top_n:10m",
        "ncf_error:1m",
        *(f"shortlist:{data}" for data in REAL),
        "ncf:33m",
        "spark_als:5m",
        "spark_als:10m",
        "spark:5m",
        "spark:10m",
        "spark:33m",
    ),
]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder that holds the real sets")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("works", nargs="*", default=EVERYTHING)
    parser.parse_args(namespace=options)
    print(f"`sgemm`: {sgemm_rate():.0f} GFLOP/s on {CORES} cores\n")
    print("| Work | Data | Peer | Peer's time | Ours | Ratio | Quality |\n|" + "---|" * 7)
    with cleanup:
        for work, data in (each.split(":") for each in options.works):
            if options.data or data not in REAL:
                next(vars(each)[work] for each in (speed_als, speed_ratings, speed_networks) if work in vars(each))(
                    data
                )
