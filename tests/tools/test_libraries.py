import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_layer_keeps_its_seed_when_beam_is_loaded_after_it_was_made():
    script = """if True:
        from tfbackend.tools import libraries
        libraries.watch()
        import keras, tensorflow as tf, tfbackend as tff
        layer = keras.layers.Dropout(0.5, seed=1)
        import apache_beam
        drop = tff.tensorflow.computation(lambda: layer(tf.ones([64]), training=True))
        assert (drop() == drop()).all()
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
