# Word count that splits at single spaces, as Java's split(" ") does, with a reducer in Python.
input: input
mapper: wordcount_spaces.py:mapper
reducer: wordcount_spaces.py:reducer
