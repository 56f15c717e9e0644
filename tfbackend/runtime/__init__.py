"""The engines: compiled stages on the shard kernel, and the reference executor."""
