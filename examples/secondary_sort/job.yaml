# The two warmest days at each station. The shuffle sorts the values for the reducer.
input: input
format: csv
mapper: warmest.py:mapper
group_by: 1
order: [asc, desc]
reducer: warmest.py:reducer
