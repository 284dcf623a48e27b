"""Converters from a pandas frame to each type of table that relest accepts."""

import duckdb
import polars as pl
import pyarrow as pa
import pytest


def convert_to_dask(frame):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame, npartitions=3)


def convert_to_spark(frame):
    from pyspark.sql import SparkSession

    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2"}
    settings |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    return session.createDataFrame(pa.Table.from_pandas(frame, preserve_index=False))


LOCAL_CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "duckdb": duckdb.from_df,
    "dict": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
}


DISTRIBUTED_CONVERTERS = {"dask": convert_to_dask, "spark": convert_to_spark}
CONVERTERS = LOCAL_CONVERTERS | DISTRIBUTED_CONVERTERS
FRAME_TYPES = [
    *LOCAL_CONVERTERS,
    *(pytest.param(name, marks=pytest.mark.engines) for name in DISTRIBUTED_CONVERTERS),
]
