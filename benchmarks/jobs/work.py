"""Mappers and reducers for the benchmarks. The PySpark programs use the same mappers."""


def sum_counts(key, counts):
    yield key, sum(counts)


def parse_sale(line):
    record_type, customer, text = line.split(" ")
    yield (int(customer), record_type), (record_type, text)


def join_orders(customer, records):
    _, name = next(records)
    for _, item in records:
        yield customer, (name, item)


def emit_postings(line):
    document, _, text = line.partition("\t")
    document, counts = int(document), {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 1
    for word, count in counts.items():
        yield word, (document, count)


def format_postings(word, postings):
    yield word, ",".join([f"{document}:{count}" for document, count in sorted(postings)])


def parse_reading(line):
    sensor, time, value = line.split(" ")
    yield (sensor, int(time)), int(value)


def find_largest_increase(sensor, values):
    previous, increase = next(values), 0
    for value in values:
        previous, increase = value, max(increase, value - previous)
    yield sensor, increase


# Ranks are fixed-point integers, in millionths, so that all systems compute identical results.


def parse_link(line):
    source, target = line.split(" ")
    yield int(source), int(target)


def initialize_page(source, targets):
    yield source, (1_000_000, list(targets))


def distribute_rank(source, state):
    rank, targets = state
    yield source, targets
    for target in targets:
        yield target, rank // len(targets)


def update_rank(target, messages):
    received, targets = 0, []
    for message in messages:
        if isinstance(message, int):
            received += message
        else:
            targets = message
    yield target, (150_000 + received * 85 // 100, targets)


def emit_rank(source, state):
    if state[1]:
        yield source, state[0]
