# The TF-IDF score of each word in each file. The first step counts the files for the second.
input: input
format: file
steps:
  - {mapper: "tfidf.py:frequencies", reducers: 0}
  - {reducer: "tfidf.py:scores"}
