# Estimates pi from the fraction of a square's points that lie in its circle.
input: {range: 10}
mapper: pi.py:count_points
reducer: pi.py:estimate_pi
params:
  samples: 100000
