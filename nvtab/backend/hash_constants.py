"""The numbers of the documented hash, XXH64, for the CPU, the GPU and ONNX. They never change."""

PRIMES = (
    0x9E3779B185EBCA87,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
    0x85EBCA77C2B2AE63,
    0x27D4EB2F165667C5,
)
NULL_HASH = 2**64 - 1
