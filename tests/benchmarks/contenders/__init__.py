"""The same work in each tool. Each module runs in an environment of its own.

`serve(work)` starts the work, if any, and then is the tool's worker. The work has a `kind`:

    touch   an UPDATE of each row, with a `pause` after it
    tick    `count` items of no work
    stamp   each row is read, changed in Python and stored
    fetch   `count` items that wait for `pause`, up to `width` of them at once

`each` asks for a save after every item or, in a stamp, of every row.
"""
