"""Convolutions drawn at random: mostly small, and often at the edge of what is allowed."""

from torch_convkit._trial import Trial


def skewed(random, least, usual, rare):
    """A number up to `usual`, or one time in five up to `rare`."""
    return random.randint(least, max(least, rare if random.random() > 0.8 else usual))


def random_axis(random, transposed, is_same, is_short=False):
    """The side, taps, stride, padding, dilation and output padding of one axis."""
    taps, dilation = skewed(random, 1, 5, 7 if is_short else 17), skewed(random, 1, 1, 4)
    stride = 1 if is_same else skewed(random, 1, 3 if transposed else 2, 6)
    reach = dilation * (taps - 1) + 1
    if transposed:
        side = skewed(random, 1, 4, 7) if is_short else skewed(random, 1, 10, 30)
        extra = random.randrange(max(stride, dilation))
        uncropped = (side - 1) * stride + reach + extra
        padding = min(skewed(random, 0, reach // 2, reach + 3), (uncropped - 1) // 2)
        return side, taps, stride, padding, dilation, extra
    padding = skewed(random, 0, reach // 2, reach + 3)
    least = 1 if is_same else max(1, reach - 2 * padding)
    usual, rare = (5, 12) if is_short else (20, 70)
    return skewed(random, least, least + usual, least + rare), taps, stride, padding, dilation, 0


def random_trial(random, one_input_channel=False, may_be_empty=True, ranks=(2, 2, 2, 1)):
    transposed = random.random() > 0.6
    is_same = not transposed and random.random() > 0.85
    rank = random.choice(ranks)
    axes = [random_axis(random, transposed, is_same, is_short=rank == 3) for _ in range(rank)]
    image, kernel, stride, padding, dilation, extra = zip(*axes, strict=True)
    groups = skewed(random, 1, 2, 5)
    # Multiples of 8 fill whole packets, which have code paths of their own.
    inputs, outputs = (random.choice([1, 1, 1, 2, 3, 5, 8, 16]) for _ in range(2))
    inputs = 1 if one_input_channel else inputs
    batch = random.choice([(1,), (1,), (2,), (2,), (3,), (5,), (), (0,) if may_be_empty else ()])
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    return Trial(
        (*batch, groups * inputs, *image),
        (*channels, *kernel),
        stride,
        "same" if is_same else padding,
        dilation,
        groups,
        transposed,
        extra,
        has_bias=random.random() > 0.5,
    )
