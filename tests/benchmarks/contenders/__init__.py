"""The same work in each tool. Each module runs in an environment of its own.

`serve(work)` starts the work, if any, and then is the tool's worker. The work is a backfill with
a `pause` after each row or, given a `count`, that many items of no work. `each` saves every item.
"""
