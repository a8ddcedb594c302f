"""Word count for mrjob, with the same output format as minimr's streaming word count."""

from mrjob.job import MRJob
from mrjob.protocol import RawProtocol


class WordCount(MRJob):
    OUTPUT_PROTOCOL = RawProtocol

    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, str(sum(counts))


if __name__ == "__main__":
    WordCount.run()
