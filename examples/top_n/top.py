import heapq
from itertools import islice


def words(line):
    for word in line.split():
        yield word, 1


class Best:
    def __init__(self, ctx):
        self.n = ctx.params["n"]
        self.candidates = []

    def __call__(self, word, count):
        self.candidates.append((-count, word))
        if len(self.candidates) > 100 * self.n:
            self.candidates = heapq.nsmallest(self.n, self.candidates)

    def close(self):
        for entry in heapq.nsmallest(self.n, self.candidates):
            yield ("top", *entry), (entry[1], -entry[0])


def first_n(_, counts, ctx):
    yield from islice(counts, ctx.params["n"])
