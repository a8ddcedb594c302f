import re


class MatchFinder:
    def __init__(self, ctx):
        # As in Java, \w, \d and \s match only ASCII characters.
        self.pattern = re.compile(ctx.params["pattern"], re.ASCII)
        self.group = ctx.params["group"]

    def __call__(self, line):
        for match in self.pattern.finditer(line):
            if match[self.group] is not None:
                yield match[self.group], 1


def swap_pair(text, count):
    yield count, text
