"""What the name of a loss tells about a model's output. Training and serving both go by it."""

# torch's losses, as classes and functions, without case or underscores.
_ON_CLASS_LOGITS = ("crossentropyloss", "crossentropy", "nllloss")
_ON_THE_OUTPUT_ITSELF = (
    *("bceloss", "binarycrossentropy"),
    *("mseloss", "l1loss", "smoothl1loss", "huberloss"),
)


def takes_logits(name: str, has_classes: bool = False) -> bool | None:
    """Return whether the loss of this name takes logits, or None if the name does not tell."""
    plain = name.lower().replace("_", "")
    if has_classes:
        return True if plain in _ON_CLASS_LOGITS else None
    if "logits" in plain:
        return True
    return False if plain in _ON_THE_OUTPUT_ITSELF else None
