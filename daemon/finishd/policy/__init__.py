"""Whether a job runs again. Pure: time, history and the scheduler's answer are arguments.

A verdict passes `screen`, which needs no scheduler, then `confirm`, then `decide`, then `chains`.
"""
