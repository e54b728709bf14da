"""Moving rows between partitions. The backend splits each, and its pieces travel whole."""
