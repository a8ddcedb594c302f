# Word count with no Python call per line: the mapper works on Arrow arrays.
input: input
batch_mapper: wordcount.py:mapper
reducer: sum
