"""What the names of arrays, files and folders say about splits: train, x_train, train/images, testdata."""

import re

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}
VALUE_WORDS = ("", "x", "data", "images", "features")
LABEL_WORDS = ("y", "label", "labels", "target", "targets")
JOINED = {
    joined: (split, word)
    for name, split in SPLIT_WORDS.items()
    for word in VALUE_WORDS + LABEL_WORDS
    for joined in (name + word, word + name)
}


def parse_name(name: str) -> tuple[str | None, str]:
    """The split that a name mentions, if any, and the rest of the name."""
    if name.lower() in JOINED:
        return JOINED[name.lower()]
    words = re.split(r"[-_/. ]+", name.lower())
    mentioned = [word for word in words if word in SPLIT_WORDS]
    if len(mentioned) != 1:
        return None, "_".join(words)
    return SPLIT_WORDS[mentioned[0]], "_".join(word for word in words if word != mentioned[0])
