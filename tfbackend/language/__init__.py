"""Types, building blocks, intrinsics and contexts. Nothing here imports TensorFlow."""
