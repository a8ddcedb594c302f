def mapper(line):
    # Java's split drops trailing empty strings, but returns one empty string for an empty line.
    if line and not line.strip(" "):
        return
    for word in line.rstrip(" ").split(" "):
        yield word, 1


def reducer(word, ones):
    yield word, sum(1 for _ in ones)
