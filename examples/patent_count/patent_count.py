def mapper(line):
    fields = line.split(" ")
    if len(fields) > 1:
        # As with Java's split, trailing commas are ignored.
        patents = fields[1].rstrip(",")
        yield fields[0], patents.count(",") + 1 if patents else 0
