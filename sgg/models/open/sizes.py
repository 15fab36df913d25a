"""The training settings that follow the size of the dataset. They apply only where the user has set none."""

_FULL_LEARNING_RATE = 0.002
_RELATIONS_FOR_FULL_RATE = 25_000
_LOWEST_RATE_SHARE = 0.2

_FEWEST_EPOCHS = 4
_MOST_EPOCHS = 14
_RELATIONS_FOR_MOST_EPOCHS = 30_000

_SMALLEST_BATCH = 8
_LARGEST_BATCH = 32
_STEPS_PER_EPOCH = 100

_NARROW_PAIR_WIDTH = 256
_WIDE_PAIR_WIDTH = 384
_RELATIONS_FOR_WIDE_PAIRS = 100_000


def learning_rate(relations: int, *, is_fine_tuning: bool) -> float:
    """Fine-tuning on few relations is slower: at the full rate, a few hundred make the model forget what it knew."""
    if not is_fine_tuning:
        return _FULL_LEARNING_RATE
    share = (relations / _RELATIONS_FOR_FULL_RATE) ** 0.5
    share = min(1, max(_LOWEST_RATE_SHARE, share))
    return round(_FULL_LEARNING_RATE * share, 5)


def epochs(relations: int) -> int:
    """A larger dataset gets fewer epochs: sixteen times the relations halve them."""
    wanted = round(_MOST_EPOCHS * (_RELATIONS_FOR_MOST_EPOCHS / relations) ** 0.25)
    return max(_FEWEST_EPOCHS, min(_MOST_EPOCHS, wanted))


def batch_size(graphs: int) -> int:
    """An epoch has about `_STEPS_PER_EPOCH` steps, as far as the limits on a batch allow."""
    return max(_SMALLEST_BATCH, min(_LARGEST_BATCH, graphs // _STEPS_PER_EPOCH))


def pair_width(relations: int) -> int:
    return _NARROW_PAIR_WIDTH if relations < _RELATIONS_FOR_WIDE_PAIRS else _WIDE_PAIR_WIDTH
