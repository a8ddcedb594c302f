def links(line):
    if len(pages := line.split()) == 2:
        yield pages[0], pages[1]
        yield pages[1], None  # Creates a record for a page that has no outgoing links.


def pages(page, targets, ctx):
    ctx.count("pages")
    targets = [target for target in targets if target is not None]
    ctx.count("in dead ends", not targets)
    yield page, (1.0, targets)


def spread(page, state):
    rank, targets = state
    yield page, state
    for target in targets:
        yield target, rank / len(targets)


def gather(page, messages, ctx):
    received = 0.0
    for message in messages:
        if isinstance(message, tuple):
            old_rank, targets = message
        else:
            received += message
    # The rank of pages with no outgoing links is distributed evenly over all pages.
    received += ctx.last["in dead ends"] / ctx.counters["pages"]
    rank = 1 - ctx.params["damping"] * (1 - received)
    ctx.count("moved", abs(rank - old_rank) > ctx.params["tolerance"])
    ctx.count("in dead ends", 0 if targets else rank)
    yield page, (rank, targets)


def ranks(page, state, ctx):
    yield page, round(state[0] / ctx.counters["pages"], 4)
