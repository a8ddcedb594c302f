def mapper(line):
    try:
        patent, _ = line.split()
        yield int(patent), 1
    except ValueError:
        pass  # Skip a header, a blank line or any other malformed record.
