"""What is read from the bytecode, which each Python lays out in its own way."""

import pytest

from django_continuations.steps import callers
from tests.steps.source import compiled


@pytest.mark.parametrize(
    ("body", "is_in_loop"),
    [
        (
            "try:\n    int()\nexcept KeyError:\n    pass\nask()\nfor _ in range(2):\n    int()",
            False,
        ),
        ("for _ in range(2):\n    int()\nask()", False),
        ("for _ in [1]:\n    ask()", True),
        ("while not answers:\n    ask()", True),
        ("for _ in [1]:\n    try:\n        {}[0]\n    except KeyError:\n        ask()", True),
    ],
)
def test_only_a_call_that_can_be_reached_again_is_in_a_loop(body, is_in_loop):
    answers = []
    work = compiled(body, answers=answers, ask=lambda: answers.append(callers.is_in_loop()))

    callers.call_step(work, None, None)

    assert answers == [is_in_loop]
