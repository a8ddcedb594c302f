# The most frequent words. Each map task of the second step emits only its local top n.
input: input
params:
  n: 3
steps:
  - {mapper: "top.py:words", reducer: sum, reducers: 2}
  - {mapper: "top.py:Best", reducer: "top.py:first_n", group_by: 1}
