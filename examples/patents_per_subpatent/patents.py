def mapper(line):
    try:
        _, subpatent = line.split()
        yield int(subpatent), 1
    except ValueError:
        pass  # Skip a header, a blank line or any other malformed record.
