"""The definition of every op: its operands, attributes, shape rule and meaning."""

from ingot.hlo.ops.basic import Constant, GetTupleElement, Iota, Parameter, Tuple
from ingot.hlo.ops.contraction import Convolution, Dot, channels_last_labels
from ingot.hlo.ops.control import Call, Check, Conditional, CustomCall, While
from ingot.hlo.ops.conversion import BitcastConvert, Convert, ReducePrecision
from ingot.hlo.ops.elementwise import (
    Abs,
    Acos,
    Acosh,
    Add,
    And,
    Asin,
    Asinh,
    Atan2,
    Atanh,
    Binary,
    Cbrt,
    Ceil,
    Complex,
    Cos,
    Cosh,
    CountLeadingZeros,
    Divide,
    Elementwise,
    Erf,
    Erfc,
    Exp,
    Expm1,
    Floor,
    Fma,
    Imag,
    IsFinite,
    Log,
    Log1p,
    Logistic,
    Maximum,
    Minimum,
    Multiply,
    Negate,
    Not,
    Or,
    PopulationCount,
    Power,
    Real,
    Remainder,
    RoundNearestAway,
    RoundNearestEven,
    Rsqrt,
    ShiftLeft,
    ShiftRightArithmetic,
    ShiftRightLogical,
    Sign,
    Sin,
    Sinh,
    Sqrt,
    Subtract,
    Tan,
    Tanh,
    Unary,
    Xor,
)
from ingot.hlo.ops.indexing import DynamicSlice, DynamicUpdateSlice, Gather, Scatter, Windows
from ingot.hlo.ops.linear import Cholesky, Fft, TriangularSolve
from ingot.hlo.ops.movement import Broadcast, Concatenate, Pad, Reshape, Reverse, Slice, Transpose
from ingot.hlo.ops.random import RngBitGenerator
from ingot.hlo.ops.reduction import Reduce, ReduceWindow, Reduction, SelectAndScatter, Sort, TopK
from ingot.hlo.ops.selection import Clamp, Compare, Select
from ingot.hlo.ops.sizes import DefineSize, SizeValue
from ingot.hlo.ops.window import Window
