"""Recurrent networks and attention, as MXNet's own libraries build them."""

from tests.mxnet.real import Case

STEPS, WORDS = "x=seq,batch,3", "index=batch,4"
EMBEDDED = "op('Embedding', index, input_dim=6, output_dim=3)"
RAGGED = "x=seq,batch,2 lengths=batch"

CASES = [
    Case("Gluon's LSTM", "mx.gluon.rnn.LSTM(2, 2, bidirectional=True, input_size=3)(x)", STEPS),
    Case("Gluon's GRU", "mx.gluon.rnn.GRU(2, 2, layout='NTC', dropout=0.5, input_size=3)(x)", "x=batch,seq,3"),
    Case("Gluon's RNN", "[mx.gluon.rnn.RNN(2, activation=a, input_size=3)(x) for a in ('relu', 'tanh')]", STEPS),
    Case(
        "LSTM with states",
        "op('RNN', x, mx.sym.var('parameters'), h, c, mode='lstm', state_size=2, num_layers=2, state_outputs=True)",
        f"{STEPS} h=2,batch,2 c=2,batch,2",
    ),
    Case(
        "GRU with states in both directions",
        "op('RNN', x, mx.sym.var('parameters'), h, mode='gru', state_size=2, num_layers=1, bidirectional=True,"
        " state_outputs=True)",
        f"{STEPS} h=2,batch,2",
    ),
    Case(
        "a first state of ones",
        "op('RNN', x, mx.sym.var('parameters'), mx.sym.ones((2, 0, 2)), mode='rnn_relu', state_size=2, num_layers=1,"
        " bidirectional=True)",
        STEPS,
    ),
    Case(
        "a fused LSTM saved by gate",
        f"unrolled(cell, {EMBEDDED}, 4)",
        WORDS,
        cell="mx.rnn.FusedRNNCell(2, 2, bidirectional=True)",
    ),
    Case(
        "a fused GRU saved by gate", f"unrolled(cell, {EMBEDDED}, 4)", WORDS, cell="mx.rnn.FusedRNNCell(2, mode='gru')"
    ),
    Case("an unrolled LSTM saved by gate", f"unrolled(cell, {EMBEDDED}, 4)", WORDS, cell="mx.rnn.LSTMCell(2)"),
    Case("an unrolled GRU saved by gate", f"unrolled(cell, {EMBEDDED}, 4)", WORDS, cell="mx.rnn.GRUCell(2)"),
    Case(
        "unrolled in both directions",
        "unrolled(mx.rnn.BidirectionalCell(mx.rnn.LSTMCell(2, 'l_'), mx.rnn.GRUCell(2, 'r_')), x, 3)",
    ),
    Case("a first state that is joined", "mx.sym.concat(mx.sym.zeros((0, 2)), x, dim=1)", "x=batch,3"),
    Case(
        "sequences with lengths",
        "each('SequenceMask SequenceLast SequenceReverse', x, lengths, use_sequence_length=True)",
        RAGGED,
        11,
    ),
    Case(
        "sequences with the batch first",
        "[op('SequenceMask', x, lengths, use_sequence_length=True, axis=1, value=-2),"
        " op('SequenceLast', x, lengths, use_sequence_length=True, axis=1)]",
        "x=batch,4,2 lengths=batch",
    ),
    Case("whole sequences", "each('SequenceMask SequenceLast SequenceReverse', x)", "x=4,batch,2"),
    Case(
        "softmax with lengths",
        "op('softmax', x, lengths, use_length=True, temperature=2)",
        "x=batch,3,5 lengths=batch,3:int32",
    ),
    Case(
        "self-attention",
        "op('_contrib_interleaved_matmul_selfatt_valatt', x, op('_contrib_interleaved_matmul_selfatt_qk', x, heads=2),"
        " heads=2)",
        "x=seq,batch,18",
    ),
    Case(
        "attention to another sequence",
        "op('_contrib_interleaved_matmul_encdec_valatt', y, op('_contrib_interleaved_matmul_encdec_qk', x, y, heads=2),"
        " heads=2)",
        "x=seq,batch,6 y=h,batch,12",
    ),
    Case(
        "attention by reshaping",
        "mx.sym.batch_dot(*[x.reshape((0, 0, 2, -1)).transpose((0, 2, 1, 3)).reshape((-1, 0, 0), reverse=True)] * 2,"
        " transpose_b=True).reshape((-1, 2, 0, 0), reverse=True)",
        "x=batch,seq,6",
    ),
    Case(
        "an LSTM with a projection",
        "mx.gluon.rnn.LSTM(4, 2, bidirectional=True, projection_size=2, input_size=3)(x)",
        STEPS,
    ),
    Case(
        "an LSTM with a projection and states",
        "mx.gluon.rnn.LSTM(4, 2, projection_size=2, input_size=3)(x, [h, c])",
        f"{STEPS} h=2,batch,2 c=2,batch,4",
    ),
    Case(
        "a loop over a cell",
        "looped(mx.gluon.rnn.LSTMCell(2, input_size=3), x, [h, c])",
        f"{STEPS} h=batch,2 c=batch,2",
    ),
    Case(
        "a loop whose first state has an open size",
        "looped(lambda step, total: (total * step, total + step), x, mx.sym.ones((0, 3)))",
        STEPS,
    ),
    Case(
        "a loop over two sequences with no state",
        "looped(lambda steps, _: ([mx.sym.broadcast_mul(steps[0], steps[1]), steps[0] * z.exp()], []), [x, y], [])",
        f"{STEPS} y=seq z=batch,3",
    ),
    Case(
        "a loop that gives only its state",
        "looped(lambda step, total: ([], (total + step).tanh()), x, h)",
        f"{STEPS} h=batch,3",
    ),
    Case(
        "a loop in a loop",
        "looped(lambda row, h: mx.sym.contrib.foreach(lambda cell, s: (s * cell, (s + cell).tanh()), row, h, 'inner'),"
        " x, h)",
        "x=seq,h,batch,2 h=batch,2",
    ),
    Case(
        "Gluon's dynamic_unroll",
        "mx.gluon.contrib.rnn.rnn_cell.dynamic_unroll(mx.gluon.rnn.GRUCell(2, input_size=2), x, [h],"
        " valid_length=lengths)",
        f"{RAGGED} h=batch,2",
        11,
    ),
    Case("a range of inferred length", "mx.sym.arange(0, infer_range=True) + x.sum(axis=(0, 2))", "x=batch,seq,2", 11),
]
