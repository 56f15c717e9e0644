"""Client data: tables as people save them, the client store, and shards read from it."""
