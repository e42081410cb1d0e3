"""The mathematics of the boolean track, in NumPy on packed bits."""
