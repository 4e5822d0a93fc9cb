"""What `reactune assess` prints."""

import json
import re

from reactune.cascade.assessment import Assessment
from reactune.core.text import counted, money
from reactune.terminal.tables import bill_table
from reactune.terminal.text import labelled, open_console, plain

_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]*")


def print_assessment(found: Assessment, student: str) -> None:
    console = open_console()

    def say(text: object) -> None:
        console.print(plain(text), soft_wrap=True)

    cost = f" They cost {money(found.bill, found.currency)}." if found.bill is not None else ""
    say(f"{counted(found.conversations, 'conversation')}, with {counted(found.requests, 'request')}.{cost}")
    say(found.priced)
    console.print(bill_table(found))
    kept = " and of the writes that this log cannot open" if found.closed else ""
    say(f"At most, a cascade could save {found.most.in_words}, net of its control group{kept}.")
    say(
        f"Reads need no proof, and could save {found.most_by_reads.in_words}. A small student first learns those "
        f"whose arguments are copied from the conversation, which are {found.by_copied_reads.bill:.0%} of the bill."
    )
    for line in found.missing:
        console.print(labelled("Missing", line, "yellow"), soft_wrap=True)
    if found.training_minutes is not None:
        say(f"Training {student} would take about {counted(max(1, round(found.training_minutes)), 'minute')} here.")
    if found.proposed_student:
        say(found.proposed_student.in_words)
    if found.is_proposed:
        say("These tools look like reads, by their names. Check that none changes anything, and then set:")
    elif not found.read_only:
        say("No tool looks like a read. List those that change nothing:")
    names = (name if _PLAIN_NAME.fullmatch(name) else json.dumps(name) for name in found.read_only)
    say(f"env.read_only: [{', '.join(names)}]")
