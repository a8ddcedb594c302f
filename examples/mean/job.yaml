# The mean temperature at each station. `reducer: mean` is built in; this implements it.
input: input
format: csv
mapper: mean.py:mapper
combiner: mean.py:combiner
reducer: mean.py:reducer
