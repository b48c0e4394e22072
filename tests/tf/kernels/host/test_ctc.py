import numpy as np
from op_tables import call, error_table, fed, floats, table

LOGITS, LENGTHS = floats(14, 4, 5) * 2, fed([14, 1, 9, 6])
ROWS = [[0, 1, 1, 3], [2], [3, 3, 3, 4], [0, 0, 0, 0, 0]]
INDICES = fed([(row, at) for row, labels in enumerate(ROWS) for at in range(len(labels))], "int64")
LABELS = np.concatenate(ROWS).astype(np.int32)


@table(
    call("CTCGreedyDecoder", LOGITS, LENGTHS),
    call("CTCGreedyDecoder", LOGITS, LENGTHS - 1, merge_repeated=True, blank_index=1),
    call("CTCBeamSearchDecoder", LOGITS, LENGTHS - 1, 1, 1),
    *(
        call("CTCBeamSearchDecoder", LOGITS, LENGTHS, n, 3, merge_repeated=n > 5)
        for n in (3, 4, 40)
    ),
    call("CTCBeamSearchDecoder", floats(30, 12, 4, dtype="float64"), fed([30] * 12), 3, 2),
    call("CTCLoss", LOGITS, INDICES, LABELS, LENGTHS),
    call("CTCLoss", LOGITS, INDICES, LABELS, LENGTHS, preprocess_collapse_repeated=True),
    call("CTCLoss", LOGITS, INDICES, LABELS, LENGTHS, ctc_merge_repeated=False),
    call("CTCLoss", LOGITS, INDICES, LABELS, LENGTHS // 2, ignore_longer_outputs_than_inputs=True),
)
def test_decoders_and_loss_match_tensorflow(row):
    row.assert_matches(tolerance=1e-3)


@error_table(
    (call("CTCGreedyDecoder", LOGITS, LENGTHS + 1), "holds 15"),
    (call("CTCBeamSearchDecoder", LOGITS, LENGTHS, 9, 8), "fewer than 8 paths"),
    (call("CTCLoss", LOGITS, INDICES, LABELS, LENGTHS // 2), "too few"),
    (call("CTCLoss", LOGITS, INDICES, 4 - LABELS, LENGTHS), "not all in"),
)
def test_bad_sequences_are_errors(row, message):
    row.assert_fails(message)
