"""The optimisers' updates. Each changes a variable and its slots, given a gradient."""

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_one_shape
from ingot.tf.registry import Variable, kernel


def _require_shapes(variables: list[Variable], gradient: Value, *settings: Value) -> None:
    require_one_shape(*(variable.read() for variable in variables), gradient)
    if arrays := [setting.type for setting in settings if setting.rank]:
        raise Error(f"the learning rate and the other settings must be scalars, not {arrays[0]}")


def _add(variable: Variable, change: Value) -> Value:
    variable.write(variable.read() + change)
    return variable.read()


def _descend(variable: Variable, step: Value) -> None:
    variable.write(variable.read() - step)


def _average(slot: Variable, sample: Value, decay: Value) -> Value:
    """Move a running average towards `sample`."""
    return _add(slot, (sample - slot.read()) * (1 - decay))


def _accumulate(slot: Variable, sample: Value, momentum: Value) -> Value:
    slot.write(slot.read() * momentum + sample)
    return slot.read()


def _shrink(x: Value, amount: Value) -> Value:
    """Move towards zero by `amount` if that is positive, and stop there."""
    amount = hlo.maximum(amount, 0)
    return x - hlo.clamp(-amount, x, amount)


@kernel("ResourceApplyGradientDescent")
def gradient_descent(weights: Variable, rate: Value, gradient: Value) -> None:
    _require_shapes([weights], gradient, rate)
    _descend(weights, gradient * rate)


@kernel("ResourceApplyProximalGradientDescent")
def proximal_gradient_descent(
    weights: Variable, rate: Value, l1: Value, l2: Value, gradient: Value
) -> None:
    _require_shapes([weights], gradient, rate, l1, l2)
    _descend_proximally(weights, rate, l1, l2, gradient)


def _descend_proximally(
    weights: Variable, rate: Value, l1: Value, l2: Value, gradient: Value
) -> None:
    weights.write(_shrink(weights.read() - gradient * rate, rate * l1) / (1 + l2 * rate))


@kernel("ResourceApplyMomentum")
def momentum_descent(
    weights: Variable,
    velocities: Variable,
    rate: Value,
    gradient: Value,
    momentum: Value,
    *,
    use_nesterov: bool = False,
) -> None:
    _require_shapes([weights, velocities], gradient, rate, momentum)
    velocity = _accumulate(velocities, gradient, momentum)
    _descend(weights, (gradient + velocity * momentum if use_nesterov else velocity) * rate)


@kernel("ResourceApplyKerasMomentum")
def keras_momentum_descent(
    weights: Variable,
    velocities: Variable,
    rate: Value,
    gradient: Value,
    momentum: Value,
    *,
    use_nesterov: bool = False,
) -> None:
    _require_shapes([weights, velocities], gradient, rate, momentum)
    step = gradient * -rate
    velocity = _accumulate(velocities, step, momentum)
    _add(weights, step + velocity * momentum if use_nesterov else velocity)


@kernel("ResourceApplyAdagrad")
def adagrad(
    weights: Variable, squares: Variable, rate: Value, gradient: Value, *, update_slots: bool = True
) -> None:
    _require_shapes([weights, squares], gradient, rate)
    total = _add(squares, gradient * gradient) if update_slots else squares.read()
    _descend(weights, gradient * rate * hlo.rsqrt(total))


@kernel("ResourceApplyAdagradV2")
def adagrad_v2(
    weights: Variable,
    squares: Variable,
    rate: Value,
    epsilon: Value,
    gradient: Value,
    *,
    update_slots: bool = True,
) -> None:
    _require_shapes([weights, squares], gradient, rate, epsilon)
    total = _add(squares, gradient * gradient) if update_slots else squares.read()
    _descend(weights, gradient * rate / (hlo.sqrt(total) + epsilon))


@kernel("ResourceApplyProximalAdagrad")
def proximal_adagrad(
    context: Context,
    weights: Variable,
    squares: Variable,
    rate: Value,
    l1: Value,
    l2: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, squares], gradient, rate, l1, l2)
    context.check(rate > 0, "lr must be positive, but is ", rate)
    context.check((l1 >= 0) & (l2 >= 0), "l1 and l2 must not be negative: ", l1, " and ", l2)
    rates = rate * hlo.rsqrt(_add(squares, gradient * gradient))
    _descend_proximally(weights, rates, l1, l2, gradient)


@kernel("ResourceApplyAdagradDA")
def adagrad_dual_averaging(
    weights: Variable,
    sums: Variable,
    squares: Variable,
    gradient: Value,
    rate: Value,
    l1: Value,
    l2: Value,
    global_step: Value,
) -> None:
    _require_shapes([weights, sums, squares], gradient, rate, l1, l2, global_step)
    steps = global_step.astype(gradient.dtype)
    scale = l2 * steps * rate + hlo.sqrt(_add(squares, gradient * gradient))
    weights.write(-rate * _shrink(_add(sums, gradient), l1 * steps) / scale)


@kernel("ResourceApplyAdadelta")
def adadelta(
    weights: Variable,
    squares: Variable,
    squared_steps: Variable,
    rate: Value,
    decay: Value,
    epsilon: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, squares, squared_steps], gradient, rate, decay, epsilon)
    square = _average(squares, gradient * gradient, decay)
    step = hlo.sqrt(squared_steps.read() + epsilon) * hlo.rsqrt(square + epsilon) * gradient
    _average(squared_steps, step * step, decay)
    _descend(weights, step * rate)


@kernel("ResourceApplyAdam")
def adam(
    weights: Variable,
    means: Variable,
    squares: Variable,
    beta1_power: Value,
    beta2_power: Value,
    rate: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    gradient: Value,
    *,
    use_nesterov: bool = False,
) -> None:
    settings = beta1_power, beta2_power, rate, beta1, beta2, epsilon
    _require_shapes([weights, means, squares], gradient, *settings)
    mean, square = _average(means, gradient, beta1), _average(squares, gradient * gradient, beta2)
    direction = gradient * (1 - beta1) + mean * beta1 if use_nesterov else mean
    corrected_rate = rate * hlo.sqrt(1 - beta2_power) / (1 - beta1_power)
    _descend(weights, direction * corrected_rate / (hlo.sqrt(square) + epsilon))


@kernel("ResourceApplyAdaMax")
def adamax(
    weights: Variable,
    means: Variable,
    peaks: Variable,
    beta1_power: Value,
    rate: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, means, peaks], gradient, beta1_power, rate, beta1, beta2, epsilon)
    peaks.write(hlo.maximum(peaks.read() * beta2, abs(gradient)))
    direction = _average(means, gradient, beta1) / (peaks.read() + epsilon)
    _descend(weights, direction * (rate / (1 - beta1_power)))


@kernel("ResourceApplyRMSProp")
def rms_prop(
    weights: Variable,
    squares: Variable,
    velocities: Variable,
    rate: Value,
    decay: Value,
    momentum: Value,
    epsilon: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, squares, velocities], gradient, rate, decay, momentum, epsilon)
    step = gradient * rate / hlo.sqrt(_average(squares, gradient * gradient, decay) + epsilon)
    _descend(weights, _accumulate(velocities, step, momentum))


@kernel("ResourceApplyCenteredRMSProp")
def centred_rms_prop(
    weights: Variable,
    means: Variable,
    squares: Variable,
    velocities: Variable,
    rate: Value,
    decay: Value,
    momentum: Value,
    epsilon: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, means, squares, velocities], gradient, rate, decay, momentum, epsilon)
    mean, square = _average(means, gradient, decay), _average(squares, gradient * gradient, decay)
    step = gradient * rate / hlo.sqrt(square - mean * mean + epsilon)
    _descend(weights, _accumulate(velocities, step, momentum))


@kernel("ResourceApplyFtrlV2")
def ftrl_v2(
    weights: Variable,
    squares: Variable,
    linear: Variable,
    gradient: Value,
    rate: Value,
    l1: Value,
    l2: Value,
    shrinkage: Value,
    rate_power: Value,
    *,
    multiply_linear_by_lr: bool = False,
) -> None:
    """The settings may have any sign, as under XLA. TensorFlow's CPU kernel refuses some."""
    _require_shapes([weights, squares, linear], gradient, rate, l1, l2, shrinkage, rate_power)
    before = squares.read() ** -rate_power
    after = _add(squares, gradient * gradient) ** -rate_power
    growth, slope = after - before, gradient + 2 * shrinkage * weights.read()
    if multiply_linear_by_lr:
        slope, l1, l2 = slope * rate, l1 * rate, l2 * rate
    else:
        growth, after = growth / rate, after / rate
    total = _add(linear, slope - growth * weights.read())
    weights.write(hlo.select(abs(total) > l1, -_shrink(total, l1) / (after + 2 * l2), 0))


@kernel("ResourceApplyFtrl")
def ftrl(
    weights: Variable,
    squares: Variable,
    linear: Variable,
    gradient: Value,
    rate: Value,
    l1: Value,
    l2: Value,
    rate_power: Value,
    *,
    multiply_linear_by_lr: bool = False,
) -> None:
    inputs = weights, squares, linear, gradient, rate, l1, l2, hlo.full_like(l2, 0), rate_power
    ftrl_v2(*inputs, multiply_linear_by_lr=multiply_linear_by_lr)


def _agreement(means: Variable, gradient: Value, beta: Value) -> Value:
    """1 where the gradient has the sign of its running average, and -1 where it has the other."""
    return hlo.sign(gradient) * hlo.sign(_average(means, gradient, beta))


@kernel("ResourceApplyAddSign")
def add_sign(
    weights: Variable,
    means: Variable,
    rate: Value,
    alpha: Value,
    sign_decay: Value,
    beta: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, means], gradient, rate, alpha, sign_decay, beta)
    _descend(weights, rate * (alpha + sign_decay * _agreement(means, gradient, beta)) * gradient)


@kernel("ResourceApplyPowerSign")
def power_sign(
    weights: Variable,
    means: Variable,
    rate: Value,
    log_base: Value,
    sign_decay: Value,
    beta: Value,
    gradient: Value,
) -> None:
    _require_shapes([weights, means], gradient, rate, log_base, sign_decay, beta)
    scale = hlo.exp(log_base * sign_decay * _agreement(means, gradient, beta))
    _descend(weights, rate * scale * gradient)
