# A total sort: the concatenation of the parts is sorted.
# On a cluster, with more records:
#   minimr submit generate.yaml --set "input={range: 1000000}"
#   minimr submit job.yaml records sorted
#   minimr submit validate.yaml
input: input
partitioner: range
reducers: 4
