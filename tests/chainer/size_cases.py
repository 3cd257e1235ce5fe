"""Models that make arrays from the sizes of their inputs. Each is tested at sizes at which it was not traced."""

from tests.chainer.models import Case

WORDS = "words=batch,seq:int32"
LINKS = {
    "word": "L.EmbedID(4, 4)",
    "place": "L.EmbedID(40, 4)",
    "dense": "L.Linear(4, 4)",
    "waves": "np.sin(np.arange(160, dtype='f')).reshape(40, 4)",
}
START = "h = self.word(words); n, t, _ = h.shape"


def sized(name, results, least_opset):
    return Case(name, WORDS, results, LINKS, START, least_opset)


CASES = [
    sized(
        "arrays of lengths",
        [
            "F.sum(h, axis=1) / np.array([len(row) for row in words], 'f')[:, None]",
            "F.sum(h, axis=1) / np.sqrt(np.full((n, 1), t, 'f'))",
            "F.sum(h, axis=1) * np.array([n, t, t + 1, 2], 'f')",
        ],
        9,
    ),
    sized(
        "a table cut to a length",
        [
            "h + F.broadcast_to(self.place.W[None, :t, :], h.shape)",
            "h + self.dense(self.place.W[1 : t + 1])",
            "h + self.place.W[-t:]",
            "h + self.place.W.array[:t] * 2",
            "h + np.array(self.waves[:t]) / 2",
        ],
        10,
    ),
    sized(
        "ranges",
        [
            "h + self.place(np.arange(t, dtype='i'))",
            "h + self.place(np.tile(np.arange(2, t + 2, dtype='i'), (n, 1)))",
            "h + self.place(np.array([list(range(t))] * n, 'i'))",
            "h + self.waves[np.arange(t)[::-1]]",
            "h + np.sin(np.arange(t, dtype='f')[:, None] * np.exp(-np.arange(4, dtype='f')))",
            "h * (np.arange(t)[:, None] < t - 2).astype('f')",
            "h[:, np.arange(0, t, 2)]",
        ],
        11,
    ),
    sized(
        "causal masks",
        [
            "F.matmul(h, h, transb=True) * (np.arange(t)[:, None] >= np.arange(t)).astype('f')",
            "F.matmul(h, h, transb=True) * np.tril(np.ones((t, t), 'f'))",
            "F.matmul(h, h, transb=True) + np.triu(np.full((t, t), -9, 'f'), 1)",
            "F.matmul(np.triu(np.tril(np.ones((t, t), 'f')), -2), h[0])",
            "F.matmul(h, h, transb=True) + np.eye(t, k=-1, dtype='f') * np.tri(t, dtype='f')",
        ],
        11,
    ),
    Case(
        "an array of a dynamic size that is filled",
        WORDS,
        ["h + waves"],
        LINKS,
        f"{START}; waves = np.empty((t, 4), 'f'); angles = np.arange(t)[:, None] * np.array([1, 0.1])"
        "; waves[:, 0::2] = np.sin(angles); waves[:, 1::2] = np.cos(angles)",
        11,
    ),
    sized(
        "several arrays of indices",
        [
            "h[np.arange(n), words.array[:, 0] // 2]",
            "h[np.arange(n), np.array([len(row) for row in words]) - 1]",
            "h[range(n), [t - 1] * n]",
            "h[np.arange(n)[:, None], np.arange(t), words.array]",
            "F.reshape(h, (n * t, 4))[np.arange(n) * t]",
        ],
        11,
    ),
]
