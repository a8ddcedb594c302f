CUSTOMER, ORDER = 0, 1


def customer(row):
    yield (int(row["id"]), CUSTOMER), (CUSTOMER, row["name"])


def order(row):
    yield (int(row["customer"]), ORDER), (ORDER, row["item"])


def reducer(customer_id, records, ctx):
    name = None
    for record_type, text in records:
        if record_type == CUSTOMER:
            name = text
        elif name is None:
            ctx.count("orders without a customer")
        else:
            yield name, text
