# For each word, the files that contain it, and how often.
input: input
mapper: index.py:mapper
combiner: index.py:combiner
reducer: index.py:reducer
