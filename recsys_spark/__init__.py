"""A batch recommender on Spark. The Python interface is `recsys_spark.api`."""

__version__ = "0.1.0"
