# Each distinct match of a pattern with its count, most frequent first, as in Hadoop's grep.
input: input
params:
  pattern: r[aeiou]
  group: 0
steps:
  - mapper: count_matches.py:MatchFinder
    combiner: sum
    reducer: sum
  - mapper: count_matches.py:swap_pair
    order: desc
