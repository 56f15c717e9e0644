"""Work on TensorFlow graphs: trace, compose, lower, optimise, load and call."""
