"""How far results may be from what they are judged by, in 8-bit levels."""

import numpy as np

ORACLE_LEVELS = 0.02
# FFmpeg's fast RGB conversion is about a level dark, and other pipelines round on the way.
PEER_MEAN_LEVELS, PEER_P99_LEVELS = 1.5, 3


def assert_close(actual, expected, level=1.0):
    """`expected` is the oracle's float64; `level` is one 8-bit level in its units."""
    assert actual.shape == expected.shape
    if actual.dtype == np.uint8:
        rounding = 0.5
    elif actual.dtype == np.float16:
        rounding = np.spacing(np.abs(actual)).astype(np.float64) / 2
    else:
        rounding = 0
    error = (np.abs(actual - expected) - rounding) / level
    worst = np.unravel_index(np.argmax(error), error.shape)
    assert error[worst] <= ORACLE_LEVELS, (
        f"{error[worst]:.4f} levels off at {tuple(map(int, worst))} of {error.shape}: "
        f"{actual[worst]} for {expected[worst]}; {np.mean(error > ORACLE_LEVELS):.1%} are off"
    )


def agrees_with_peer(actual, expected):
    error = np.abs(np.asarray(actual, np.float64) - expected)
    return error.mean() <= PEER_MEAN_LEVELS and np.percentile(error, 99) <= PEER_P99_LEVELS
