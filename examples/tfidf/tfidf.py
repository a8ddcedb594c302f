import math
from collections import Counter


def frequencies(name, text, ctx):
    ctx.count("documents")
    words = text.split()
    for word, count in Counter(words).items():
        yield word, (name, count / len(words))


def scores(word, frequencies, ctx):
    frequencies = list(frequencies)
    inverse_document_frequency = math.log(ctx.counters["documents"] / len(frequencies))
    for name, frequency in frequencies:
        yield (word, name), frequency * inverse_document_frequency
