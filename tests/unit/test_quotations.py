"""Repeated quotations are removed, and nothing else is."""

import random
import textwrap

import pytest

from autopilot.signals.quotations import REMOVED_MARK, remove_repeated_quotations
from autopilot.utils.text import truncate_with_notice

QUESTIONS = [
    "Can you deliver the forty seats to the Lisbon office before the end of March?",
    "Does the price in the offer include training for the two administrators?",
]
EARLIER = "Hi,\n\n" + "\n\n".join(QUESTIONS) + "\n\nThanks,\nAda"
ATTRIBUTION = "On Mon, 4 Jan 2027, Ada <ada@example.com> wrote:"
OUTLOOK_HEADER = "From: Ada\nSent: Monday\nTo: Sam\nSubject: Seats"


def add_prefix(text, width=72):
    lines = (part for line in text.split("\n") for part in textwrap.wrap(line, width) or [""])
    return "\n".join(f"> {line}" for line in lines)


@pytest.mark.parametrize(
    "quotation",
    [
        f"{ATTRIBUTION}\n{add_prefix(EARLIER)}",
        f"{ATTRIBUTION}\n\n{add_prefix(add_prefix(EARLIER, 50), 30)}",
        f"{ATTRIBUTION}\n\n{EARLIER}",
        f"{OUTLOOK_HEADER}\n\n{EARLIER}",
        f"**Von:** Ada\n**Gesendet:** Montag\n**An:** Sam\n\n{EARLIER}",
        f"-----Original Message-----\n{EARLIER}",
        f"{ATTRIBUTION}\n{add_prefix(EARLIER)}\n\n-- \nSam",
    ],
)
def test_a_quotation_of_an_earlier_message_is_removed_in_any_style(quotation):
    result = remove_repeated_quotations(f"Yes to both.\n\n{quotation}", [EARLIER])
    assert result.startswith("Yes to both.") and result.count(REMOVED_MARK) == 1
    assert "Lisbon" not in result and "administrators" not in result


@pytest.mark.parametrize(("header", "format_quotation"), [("", add_prefix), (OUTLOOK_HEADER, str)])
def test_answers_between_quotations_stay_with_their_questions(header, format_quotation):
    first, second = map(format_quotation, QUESTIONS)
    body = f"{header}\n\n{first}\nThanks,\n\n{second}\nNo."
    assert remove_repeated_quotations(body, [EARLIER]) == body


def test_only_the_end_of_a_long_quotation_stays_before_an_answer():
    earlier = "\n".join(f"Clause {number} of the contract needs a review." for number in range(99))
    result = remove_repeated_quotations(f"{add_prefix(earlier)}\n\nAgreed.", [earlier])
    assert result.startswith(REMOVED_MARK) and len(result) < 450
    assert result.endswith("> Clause 98 of the contract needs a review.\n\nAgreed.")


def test_a_quotation_that_was_never_seen_or_was_altered_stays():
    body = f"See below.\n\n{add_prefix(EARLIER)}"
    assert remove_repeated_quotations(body, ["Something else entirely."]) == body
    assert "ninety seats" in remove_repeated_quotations(body.replace("forty", "ninety"), [EARLIER])


def test_a_message_that_is_sent_again_is_no_quotation():
    assert remove_repeated_quotations(EARLIER, [EARLIER]) == EARLIER


def test_a_truncated_quotation_is_removed_and_its_mark_stays():
    body = truncate_with_notice(f"Yes.\n{add_prefix(EARLIER)}", 150)
    expected = f"Yes.\n{REMOVED_MARK}\n[cut at 150 characters]"
    assert remove_repeated_quotations(body, [EARLIER]) == expected


@pytest.mark.parametrize("seed", range(20))
def test_every_new_line_survives_wherever_it_is_inserted(seed):
    generator = random.Random(seed)
    earlier = "\n".join(
        f"Line {number} {'text ' * generator.randrange(20)}" for number in range(60)
    )
    lines = generator.choice([add_prefix(earlier), f"{OUTLOOK_HEADER}\n{earlier}"]).split("\n")
    answers = [f"{generator.choice(['', '> '])}Answer {number}." for number in range(8)]
    for answer in answers:
        lines.insert(generator.randrange(len(lines) + 1), answer)
    result = remove_repeated_quotations("\n".join(lines), [earlier]).split("\n")
    assert set(answers) <= set(result)
