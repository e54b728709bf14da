"""`nvtab serve`: the Open Inference Protocol, on MLServer (extra `serve`)."""
