"""Train a model on each partition of a Spark DataFrame, and merge them.

python examples/spark_job.py examples/customers.csv left model.sl
"""

import sys

from pyspark.sql import SparkSession

import streamlearn as sl

PARTITIONS, SAMPLE_ROWS = 4, 20_000
path, label, output = sys.argv[1:]

spark = (
    SparkSession.builder.master("local[2]")  # on a cluster, leave these settings to spark-submit
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
rows = spark.read.csv(path, header=True, escape='"')

# A small model of a random sample settles the columns and their encoding for every shard.
sample = rows.sample(min(SAMPLE_ROWS / rows.count(), 1.0), seed=0).toArrow()
schema = spark.sparkContext.broadcast(sl.LinearClassifier(passes=1).fit(sample, label=label))


def train(partition):
    rows = (row.asDict() for row in partition)
    # With shuffle, the rows go to a temporary file, and get as many passes as help.
    yield sl.LinearClassifier(shuffle=True).fit(rows, schema_from=schema.value)


# Repartitioning deals the rows evenly, so every shard has about the same mix of labels.
models = rows.repartition(PARTITIONS).rdd.mapPartitions(train)
model = models.treeReduce(lambda a, b: sl.merge([a, b]))
model.save(output)
print(f"log loss on the training rows: {sl.evaluate(model, path)['log_loss']:.4f}")
spark.stop()
