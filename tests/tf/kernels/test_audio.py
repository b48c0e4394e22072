import numpy as np
import pytest
from op_tables import call, floats, raw_op, table
from oracle import Pair

import ingot

POWER = floats(2, 3, 129) ** 2


@table(
    call("AudioSpectrogram", floats(300, 2), 50, 17),
    call("AudioSpectrogram", floats(64, 1), 64, 100, magnitude_squared=True),
    call("AudioSpectrogram", floats(20, 1), 32, 30),
    call("Mfcc", POWER, 16000),
    call(
        "Mfcc",
        POWER * np.float32([0, 1, 1])[:, None],
        np.array(8000, np.int32),
        4000.0,
        0.0,
        20,
        20,
    ),
)
def test_audio_features_match_tensorflow(row):
    row.assert_matches()


@pytest.mark.parametrize(("rate", "message"), [(0, "at 0 Hz"), (4000, "above half")])
def test_impossible_filters_are_errors(rate, message):
    with pytest.raises(ingot.Error, match=message):
        Pair(lambda x: raw_op("Mfcc", x, rate), POWER).compiled(POWER)
