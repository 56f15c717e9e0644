"""TFF's executor API: execution contexts, and executors in this process or behind gRPC."""
