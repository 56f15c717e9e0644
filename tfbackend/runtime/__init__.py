"""Running computations in process: contexts, executors and the shard kernel."""
