def mapper(row):
    if row["celsius"]:
        yield row["station"], (float(row["celsius"]), 1)


def combiner(station, partials):
    # The mean of partial means is not the overall mean, so emit the sum and the count.
    total = count = 0
    for part_total, part_count in partials:
        total += part_total
        count += part_count
    yield station, (total, count)


def reducer(station, partials):
    for _, (total, count) in combiner(station, partials):
        yield station, total / count
