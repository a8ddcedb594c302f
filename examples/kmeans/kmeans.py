import math


def get_centres(ctx):
    return dict(enumerate(map(tuple, ctx.params["start"]))) | dict(ctx.previous)


class Assign:
    def __init__(self, ctx):
        self.centres = get_centres(ctx)

    def __call__(self, line):
        if point := tuple(map(float, line.split())):
            yield min(self.centres, key=lambda n: math.dist(self.centres[n], point)), point

    def close(self):
        for number in self.centres:  # Emit every centre, so that one with no points is retained.
            yield number, None


def move(number, points, ctx):
    old_centre = get_centres(ctx)[number]
    totals, count = [0.0] * len(old_centre), 0
    for point in filter(None, points):
        totals, count = [a + b for a, b in zip(totals, point, strict=True)], count + 1
    centre = tuple(total / count for total in totals) if count else old_centre
    ctx.count("moved", math.dist(centre, old_centre) > 1e-9)
    yield number, centre
