"""Cache keys, pickling and the store of job results."""
