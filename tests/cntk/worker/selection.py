"""Small models that choose steps of a sequence, decode, draw noise, or run on sequences of unequal length."""

import cntk as C
import numpy as np
from cntk import layers, sequence

from .feed_forward import batch_norm
from .kit import case
from .recurrent import attention, gru, loop, loops, lstm, rnn_stacks, shifts, steps, whole_sequences


def every(step, x):
    """A mask of every `step`-th position, as CNTK's pooling over time makes it."""
    return sequence.broadcast_as(C.constant(1 / step), x)


def by_data(x):
    """A mask that the values decide. It keeps the first step, since CNTK fails on an empty sequence."""
    return C.element_max(C.greater(C.reduce_sum(x), 0), sequence.is_first(x))


def by_position(m):
    x = m.sequence(3)
    position = C.reconcile_dynamic_axes(sequence.where(every(1, x)), x)
    alternate = loop(lambda x, odd: [1 - odd + 0 * x[0:1]], x, (1, sequence.past_value))
    pooled = sequence.gather(C.element_max(x, sequence.future_value(x)), every(2, x))
    return [
        C.sin(C.reshape(position, 1) * m.weight(2)) * C.reduce_sum(x),
        sequence.gather(x, alternate),
        sequence.gather(x, every(3, x)),
        sequence.gather(x, every(0.4, x)),
        sequence.last(m.randomise(layers.Recurrence(layers.GRU(2), go_backwards=True)(pooled))),
    ]


def by_values(m):
    x, weights = m.sequence(3), m.sequence()
    chosen = sequence.gather(x, by_data(x))
    return [
        chosen,
        sequence.where(weights + 4 * sequence.is_first(weights)),
        sequence.last(chosen),
        sequence.reduce_max(sequence.future_value(chosen, -1)),
        m.randomise(layers.Fold(layers.LSTM(2), go_backwards=True)(chosen)),
    ]


def scattered(m):
    x = m.sequence(3)
    masks = by_data(x), every(2, x), every(0.5, x), 1 - sequence.is_first(x)
    return [sequence.scatter(C.tanh(sequence.gather(x, mask)), mask) for mask in masks]


def unfold(m, x, size=4, attend=False, growth=1.5):
    """A greedy decoder that stops at its last word. It starts from the input, or attends to it."""
    cell, dense, look = layers.GRU(size), layers.Dense(size), layers.AttentionModel(2)
    summarise = layers.Dense(size)

    @C.Function
    def word(previous, source):
        @C.Function
        def step(h, word):
            return cell(h, C.splice(word, look(source, h)))

        if attend:
            return C.hardmax(dense(layers.Recurrence(step)(previous)))
        summary = sequence.broadcast_as(summarise(sequence.last(source)), previous)
        return C.hardmax(dense(layers.Recurrence(cell)(previous)) + summary)

    @C.Function
    def decode(source):
        decoder = layers.UnfoldFrom(lambda past: word(past, source), lambda w: w[..., size - 1], length_increase=growth)
        return decoder(initial_state=C.constant(np.eye(size, dtype=np.float32)[0]), dynamic_axes_like=source)

    decoded = decode.replace_placeholder(C.combine([x]).output)  # calling it would clone it, which CNTK cannot
    for parameter in [new for new in decoded.parameters if new not in C.combine([x]).parameters]:
        parameter.value = m.values(parameter.shape, 1.5)
    return decoded


def lively(m, decoded):
    """Most random weights make a decoder stop at once or never, so they are drawn until its samples differ."""
    data = list(m.values((8, 6, 3)))
    while len({len(words) for words in decoded.eval(data)}) < 5:
        for parameter in decoded.parameters:
            parameter.value = m.values(parameter.shape, 1.5)
    return decoded


@case()
def steps_by_position(m):
    return by_position(m)


@case(ragged=True)
def ragged_steps_by_position(m):
    return by_position(m)


@case()
def steps_by_values(m):
    return by_values(m)


@case(ragged=True, counted=[0, 1])
def ragged_steps_by_values(m):
    return by_values(m)


@case(least_opset=16)
def scatters(m):
    return scattered(m)


@case(least_opset=16, ragged=True)
def ragged_scatters(m):
    return scattered(m)


@case(legacy=True, least_opset=16)
def selection_saved_as_v1(m):
    x = m.sequence(3)
    chosen = sequence.gather(x, by_data(x))
    return [chosen, sequence.scatter(chosen, by_data(x)), C.to_sequence_like(sequence.unpack(x, 0, True) * 2, x)]


@case(sizes=((8, 6), (1, 6), (1, 7), (5, 2)))
def greedy_decoder(m):
    return lively(m, unfold(m, m.sequence(3)))


@case(sizes=((8, 6), (1, 6), (5, 5)), ragged=True, counted=[0])
def ragged_attention_decoder(m):
    return lively(m, unfold(m, m.sequence(3), attend=True))


@case(sizes=((8, 6), (1, 6), (1, 7)))
def decoder_as_long_as_its_input(m):
    return lively(m, unfold(m, m.sequence(3), growth=1))


@case()
def given_lengths(m):
    def lengths(shape):
        return np.append(4, m.rng.randint(1, 5, shape[0] - 1)).astype(np.float32)

    x = C.to_sequence(m.input(4, 3), m.input(sample=lengths))
    return [x, sequence.last(x), m.randomise(layers.Recurrence(layers.LSTM(2), go_backwards=True)(x))]


@case()
def reshapes_across_steps(m):
    padded = sequence.unpack(m.sequence(4), 0, no_mask_output=True)
    halves = C.to_sequence(C.reshape(padded, (-1, 2)))
    return [C.reshape(padded, (-1,)), C.reshape(padded, (2, C.FreeDimension)), sequence.future_value(halves)]


@case()
def regrouped_steps(m):
    """Its transposes cancel, so the output is also an inner tensor, whose axes have another order."""
    padded = sequence.unpack(C.times(m.sequence(4), m.weight(4, 6)), 0, no_mask_output=True)
    return [C.to_sequence(C.reshape(padded, (-1, 3)))]


def continued(m):
    x, earlier = m.sequence(2), m.sequence(2, sequence_axis=C.Axis("other"))
    state = layers.Recurrence(C.plus)(earlier)
    delays = sequence.past_value, sequence.future_value
    looped = [loop(lambda x, h: [C.tanh(x + h)], x, (2, lambda y, delay=delay: delay(y, state))) for delay in delays]
    return [delay(x, state) for delay in delays] + looped


@case(ragged=True)
def ragged_states_from_a_sequence(m):
    return continued(m)


@case()
def states_from_a_sequence(m):
    return continued(m)


@case()
def softmax_along_an_axis(m):
    x, matrix = m.input(4), m.input(2, 3)
    along = [C.softmax(matrix, axis) for axis in (0, -1, C.Axis.all_static_axes())]
    return [C.softmax(x, 0), C.softmax(x, -1), C.log_softmax(x, 0), C.log_softmax(matrix, 0), *along]


@case()
def noise(m):
    x, frames = m.input(3), m.sequence(2)
    return [
        x + C.exp(x) * m.noise(C.random.normal_like(x, 1, 2)),
        x * m.noise(C.random.uniform((2, 3))),
        sequence.past_value(frames * m.noise(C.random.bernoulli_like(frames, 0.25))),
    ]


@case(ragged=True)
def ragged_noise(m):
    x = m.sequence(2)
    return sequence.future_value(x + m.noise(C.random.gumbel_like(x)))


@case(ragged=True)
def ragged_shifts(m):
    return shifts(m)


@case(ragged=True, shortest=4, sizes=((3, 6), (4, 8)))
def ragged_steps(m):
    return steps(m)


@case(ragged=True)
def ragged_whole_sequences(m):
    x = m.sequence(2, 3)
    every_axis = [reduce(x, C.Axis.all_axes()) for reduce in (C.reduce_mean, C.reduce_max, C.reduce_log_sum_exp)]
    return [*whole_sequences(m), *every_axis, sequence.unpack(x, -2, True), batch_norm(m, x, (2,), True)]


@case(ragged=True, shortest=3, sizes=((3, 6), (4, 9)))
def ragged_convolutions(m):
    x, images = m.sequence(3), m.sequence(2, 5)
    kinds = ((3, 1, True), (3, 1, False), (2, 2, False), (3, 2, True))
    along = [layers.SequentialConvolution(k, 2, strides=s, pad=pad)(x) for k, s, pad in kinds]
    along.append(layers.SequentialConvolution((3, 2), 2, strides=(2, 1))(images))
    return [m.randomise(layer) for layer in along]


@case(ragged=True)
def ragged_cells(m):
    x = m.sequence(3)
    backward = loop(lambda x, h: [C.tanh(x - h)], x, (3, lambda y: sequence.future_value(y, 0.5, 2)))
    return [lstm(m), gru(m), backward, *loops(m)]


@case(ragged=True)
def ragged_attention(m):
    return attention(m)


@case(ragged=True, stand_in=C.misc.convert_optimized_rnnstack)
def ragged_rnn_stacks(m):
    return rnn_stacks(m)


@case(ragged=True)
def ragged_indices(m):
    return sequence.last(C.gather(m.weight(5, 2), m.sequence(sample=m.indices(5))))
