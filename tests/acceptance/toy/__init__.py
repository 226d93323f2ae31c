"""A toy scheduler, written as a folder of `finishd/schedulers/`.

Its log has a line such as `toy 7 alice 1780000000 melted` for each ending. Its one command is `toy`.
"""
