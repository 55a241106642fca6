"""Reading, checking and writing data. Nothing here imports TensorFlow."""
