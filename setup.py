from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="recsys-spark",
    version="0.1.0",
    description="A batch recommender on Spark: a checked top-N table for every user, every night.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["recsys_spark*"]),
    package_data={"recsys_spark": ["py.typed", "core/log4j2.properties", "report/*.html"]},
    # TensorFlow has no build for 3.15 yet. The lower bounds, here and below, are there for Petastorm's sake.
    python_requires=">=3.11,<3.15",
    install_requires=[
        "pyarrow>=14.0.2",
        "numpy>=1.26",
        "pyspark>=3.5",
        "tensorflow>=2.21",
        "keras>=3.12",
        "pandas>=2.2",
        "scipy>=1.13",
        "numba>=0.60,<0.69",  # the kernels use private parts of it: raise this only after their tests pass
        "lightgbm>=4.5",
        "optuna>=4",
        "pydantic>=2.9",
        "threadpoolctl>=3.5",
        "psutil>=6",
        "rich>=13",
        "matplotlib>=3.9",
        "jinja2>=3.1",
        "tomli-w>=1",
    ],
    extras_require={
        # Petastorm 0.13.1, its last release, does not import with a later pyarrow or setuptools. That pyarrow in turn
        # holds back Python, NumPy and the others.
        "petastorm": [
            "petastorm==0.13.1",
            "pyarrow==14.0.2",
            "setuptools<70",
            "numpy<2",
            "pandas<3",
            "pyspark<4.1",
            "tensorflow<2.22",
            "keras<3.16",  # 3.16 cannot save a model under NumPy 1
        ],
        "dev": ["pytest>=8", "pytest-xdist>=3", "chispa>=0.12", "duckdb>=1", "ruff", "mypy", "import-linter>=2"],
        "bench": ["implicit>=0.7", "scikit-surprise>=1.1.4", "myfm>=0.3"],
    },
    entry_points={"console_scripts": ["recsys = recsys_spark.cli.main:main"]},
)
