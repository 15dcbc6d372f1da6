"""Three tasks through Airflow's own SparkSubmitOperator. Run as a program, it prints how each ended."""

import json
import os
from datetime import timedelta

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG

with DAG("tidepool") as dag:
    tasks = [
        SparkSubmitOperator(
            task_id=name,
            name=name,
            application=os.path.join(os.path.dirname(__file__), "job.py"),
            application_args=[name],
            executor_memory="512m",
            driver_memory="512m",
            execution_timeout=timedelta(seconds=30) if name == "hangs" else None,
            trigger_rule="all_done",
        )
        for name in ("works", "raises", "hangs")
    ]
    tasks[0] >> tasks[1] >> tasks[2]

if __name__ == "__main__":
    print("STATES", json.dumps({task.task_id: task.state for task in dag.test().get_task_instances()}))
