# Each line is "PAGE PAGE", a link. Rounds repeat until no rank changes by more than `tolerance`.
input: input
params:
  damping: 0.85
  tolerance: 1e-4
steps:
  - mapper: pagerank.py:links
    reducer: pagerank.py:pages
  - mapper: pagerank.py:spread
    reducer: pagerank.py:gather
    repeat: {times: 50, until_zero: moved}
  - mapper: pagerank.py:ranks
