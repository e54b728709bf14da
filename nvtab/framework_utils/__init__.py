"""Model layers for PyTorch (`torch`) and Keras (`tensorflow`)."""
