# Each order with its customer's name. The small table is a side file, so there is no shuffle.
input: input
format: csv
files: customers.csv
mapper: join.py:Join
reducers: 0
