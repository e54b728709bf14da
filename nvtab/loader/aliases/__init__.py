"""NVTabular's names for loaders. Each does what it did there, or names its replacement."""
