"""Checks that the exported model has learnt the tariff of rides.csv: 3, and 2 for each km."""

import sys

import numpy as np
import tensorflow as tf

serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
(fares,) = serve(tf.constant([[1.0], [2.0]])).values()
np.testing.assert_allclose(fares, [[5.0], [7.0]], atol=0.5)
print("The exported model predicts", fares.numpy().ravel())
