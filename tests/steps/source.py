"""Step functions that are compiled from text, so that a test can deploy another version."""

from textwrap import dedent, indent


def compiled(body, **names):
    """Return `work(self, step)` with this body, which sees `names` as its globals."""
    namespace = dict(names)
    source = f"def work(self, step):\n{indent(dedent(body), '    ')}"
    exec(compile(source, "<job>", "exec"), namespace)
    return namespace["work"]
