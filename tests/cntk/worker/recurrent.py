"""Small models that look along a sequence."""

import cntk as C
from cntk import layers, sequence

from .feed_forward import batch_norm
from .kit import case


@case()
def shifts(m):
    x, start = m.sequence(2, 3), m.input(2, 3)
    shifted = [sequence.past_value(x), sequence.future_value(x, 0.5, 2), sequence.past_value(x, m.weight(3), 5)]
    return [*shifted, sequence.past_value(x, start), sequence.is_first(x), sequence.is_last(x)]


@case()
def steps(m):
    x = m.sequence(3)
    slices = [sequence.slice(x, *bounds) for bounds in ((1, 0), (0, -1), (1, 3), (-2, 0), (2, 3), (-3, -1))]
    scattered = sequence.scatter(sequence.last(x), sequence.is_first(x))
    return [sequence.first(x), sequence.last(x), scattered, *slices]


@case()
def whole_sequences(m):
    x, score, v = m.sequence(3), m.sequence(1), m.input(3)
    padded, mask = sequence.unpack(x, 0).outputs
    return [
        sequence.reduce_sum(x),
        sequence.reduce_max(x),
        sequence.reduce_sum(sequence.softmax(score) * x),
        sequence.broadcast_as(v, x) * x,
        padded,
        mask,
        C.to_sequence_like(C.times(padded, m.weight(3, 2)), x),
        sequence.past_value(C.to_sequence(m.input(3, 2))),
        C.times(score, C.reshape(x, (1, 3)), 1, C.TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK),
    ]


@case()
def images_in_a_sequence(m):
    x = sequence.past_value(m.sequence(2, 3, 3))
    y = batch_norm(m, m.randomise(layers.Convolution2D(2, 2, pad=True)(x)), (2,), True)
    return [C.pooling(y, C.MAX_POOLING, (2, 2)), C.softmax(y), y * m.input(3, 3)]


@case()
def convolution_along_a_sequence(m):
    x = m.sequence(3)
    along = [layers.SequentialConvolution(3, 2, pad=pad, reduction_rank=1)(x) for pad in (True, False)]
    return [m.randomise(layer) for layer in along]


@case()
def lstm(m):
    x = m.sequence(3)
    plain = layers.Recurrence(layers.LSTM(2))(x)
    stabilised = layers.LSTM(2, use_peepholes=True, enable_self_stabilization=True)
    both = C.splice(plain, layers.Recurrence(stabilised, go_backwards=True, initial_state=0.25)(x))
    return m.randomise(layers.Fold(layers.LSTM(3))(both))


@case()
def lstm_from_a_state(m):
    start = m.input(2)
    return m.randomise(layers.RecurrenceFrom(layers.LSTM(2))(start, C.tanh(start), m.sequence(3)))


@case()
def gru(m):
    x = m.sequence(3)
    return m.randomise(layers.Recurrence(layers.GRU(2), go_backwards=True)(layers.Recurrence(layers.GRU(3))(x)))


def loop(step, x, *delays):
    """`step(x, *states)` gives the next states, of which the first is the result."""
    states = [C.placeholder(shape, x.dynamic_axes) for shape, _ in delays]
    following = step(x, *states)
    earlier = {state: delay(new).output for state, new, (_, delay) in zip(states, following, delays)}
    return C.combine(following).replace_placeholders(earlier).outputs[0]


def gate(m, x, h):
    return C.times(x, m.weight(3, 2)) + C.times(h, m.weight(2, 2)) + m.weight(2)


def cudnn_gru(m, x, complement=lambda z: 1 - z):
    def step(x, h):
        z, r = C.sigmoid(gate(m, x, h)), C.sigmoid(gate(m, x, h))
        candidate = C.tanh(C.times(x, m.weight(3, 2)) + r * (C.times(h, m.weight(2, 2)) + m.weight(2)))
        return [complement(z) * h + z * candidate]

    return loop(step, x, (2, sequence.past_value))


def joined_lstm(m, x, squash=C.tanh):
    def step(x, h, c):
        f, i, o, g = (C.times(C.splice(h, x), m.weight(5, 2)) - m.weight(2) for _ in range(4))
        memory = C.tanh(g) * C.sigmoid(i) + c * C.sigmoid(f)
        return [squash(memory) * C.sigmoid(o), memory]

    return loop(step, x, (2, sequence.past_value), (2, sequence.past_value))


@case()
def cells_by_hand(m):
    x = m.sequence(3)
    return [cudnn_gru(m, x), joined_lstm(m, x)]


@case()
def nearly_cells(m):
    x = m.sequence(3)
    with_memory = m.randomise(layers.Recurrence(layers.LSTM(2), return_full_state=True)(x))
    return [
        cudnn_gru(m, x, lambda z: 0.9 - z),
        joined_lstm(m, x, C.relu),
        m.randomise(layers.Recurrence(layers.LSTM(2, 3))(x)),
        m.randomise(layers.Recurrence(layers.GRU(2, enable_self_stabilization=True))(x)),
        *with_memory.outputs,
    ]


@case()
def loops(m):
    x, context, weight = m.sequence(3), m.input(3), m.weight(1, 1, 2, 2)

    def two_delays(x, near, far):
        return [C.tanh(x + near - far * context)] * 2

    def convolved(h, image):
        return C.tanh(C.convolution(weight, h, auto_padding=[False, True, True]) + image)

    return [
        layers.Recurrence(C.plus)(x),
        layers.Fold(C.element_max, go_backwards=True)(x),
        m.randomise(layers.Recurrence(layers.RNNStep(2, activation=C.relu), initial_state=0.1)(x)),
        loop(two_delays, x, (3, sequence.past_value), (3, lambda y: sequence.past_value(y, 0.5, 3))),
        layers.Recurrence(convolved, initial_state=m.weight(1, 2, 3))(m.sequence(1, 2, 3)),
    ]


@case()
def attention(m):
    encoded, query = m.sequence(3), m.sequence(2, sequence_axis=C.Axis("other"))
    attend = layers.AttentionModel(2)

    def step(x, h):
        return [C.tanh(x + C.times(attend(encoded, h), m.weight(3, 2)))]

    return m.randomise(C.combine([loop(step, query, (2, sequence.past_value))]))


def rnn_stack(m, x, cell, count, both):
    weights = C.parameter((C.InferredDimension, 1), init=0.1)
    return m.randomise(C.optimized_rnnstack(x, weights, 2, count, both, cell))


@case(stand_in=C.misc.convert_optimized_rnnstack)
def rnn_stacks(m):
    x = m.sequence(3)
    kinds = (("lstm", 1, False), ("lstm", 2, True), ("rnnTanh", 2, False), ("rnnReLU", 1, True))
    return [rnn_stack(m, x, *kind) for kind in kinds]


@case(legacy=True)
def recurrence_saved_as_v1(m):
    x = m.sequence(3)
    states = m.randomise(layers.Recurrence(layers.LSTM(2), initial_state=0.1)(x))
    return [states, m.randomise(layers.Fold(layers.GRU(2), go_backwards=True)(states))]
