"""Mathematical functions of f32 and f64 registers, generated inline with no library calls.

A function gives the same bits whatever the number of lanes, so a value that two fused loops both
compute compares equal to itself.
"""
