"""TFF's executor protocol over gRPC: its client, its stubs and its server."""
