"""The implementations of `TaskRuntime`, whose processes run the job's code."""
