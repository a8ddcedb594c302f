"""The daemon's side of running attempts: processes, limits and logs, for every `TaskRuntime`."""
