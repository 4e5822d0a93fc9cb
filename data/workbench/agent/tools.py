"""WorkBench's 27 tools. Their names, parameters and results are the benchmark's, so that GPT-4's logs hold for them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from office import SANDBOX, EpisodeState, Row, Table, read_table

NOW = "2023-11-30 00:00:00"
SHOWN = 5
PLOT_TYPES = "bar", "line", "scatter", "histogram"
PLOTTED = (
    *("total_visits", "session_duration_seconds", "user_engaged"),
    *("visits_direct", "visits_referral", "visits_search_engine", "visits_social_media"),
)
CHOICES = {
    "list_name": ("List", ("Backlog", "In Progress", "In Review", "Completed")),
    "board": ("Board", ("Back end", "Front end", "Design")),
    "status": ("Status", ("Qualified", "Won", "Lost", "Lead", "Proposal")),
    "product_interest": ("Product interest", ("Software", "Hardware", "Services", "Consulting", "Training")),
}

TOOLS: list[Callable[..., str]] = []
READ_ONLY = TOOLS  # nothing outside the episode's own state changes


def app(name: str) -> Callable[[Callable[..., str]], Callable[..., str]]:
    def register(function: Callable[..., str]) -> Callable[..., str]:
        function.__name__ = f"{name}.{function.__name__}"
        TOOLS.append(function)
        return function

    return register


calendar, email, analytics = app("calendar"), app("email"), app("analytics")
projects, crm = app("project_management"), app("customer_relationship_manager")


def _missing(**given: str) -> str | None:
    name = next((name for name, value in given.items() if not value), None)
    return name and f"{name.replace('_', ' ')} not provided."


def _not_a_choice(field: str, value: str) -> str | None:
    label, choices = CHOICES.get(field, ("", (value,)))
    return None if value in choices else f"{label} not valid. Please choose from: {', '.join(map(repr, choices))}."


def _has(row: Row, field: str, text: str) -> bool:
    return not text or (isinstance(row[field], str) and text.lower() in row[field].lower())


def _within(value: Any, low: str, high: str, read: Callable[[str], Any] = str) -> bool:
    if not isinstance(value, str):
        return not (low or high)
    return (not low or read(value) >= read(low)) and (not high or read(value) <= read(high))


def _look_up(table: Table, thing: str, row_id: str, field: str) -> str:
    if problem := _missing(**{f"{thing}_ID": row_id, "Field": field}):
        return problem
    if not (row := table.get(row_id)):
        return f"{thing} not found."
    return repr({field: row[field]}) if field in row else "Field not found."


def _update(table: Table, thing: str, row_id: str, field: str, value: str) -> str:
    if not (row_id and field and value):
        return f"{thing} ID, field, or new value not provided."
    if problem := _not_a_choice(field, value):
        return problem
    if not table.get(row_id):
        return f"{thing} not found."
    if field not in table.columns and thing != "Event":  # the calendar takes any field, and is then wrong
        return "Field not valid."
    table.update(row_id, field, value.lower() if field.endswith("_email") else value)
    return f"{thing} updated successfully."


def _delete(table: Table, thing: str, row_id: str) -> str:
    if not table.get(row_id):
        return _missing(**{f"{thing}_ID": row_id}) or f"{thing} not found."
    table.delete(row_id)
    return f"{thing} deleted successfully."


@calendar
def search_events(state: EpisodeState, query: str = "", time_min: str = "", time_max: str = "") -> str:
    """Up to five events whose name or participant's address holds the query, and that start between two times, given
    as YYYY-MM-DD HH:MM:SS."""
    found = [
        row
        for row in state.events.rows
        if (_has(row, "event_name", query) or _has(row, "participant_email", query))
        and _within(row["event_start"], time_min, time_max, datetime.fromisoformat)
    ]
    return repr(found[:SHOWN]) if found else "No events found."


@calendar
def get_event_information_by_id(state: EpisodeState, event_id: str = "", field: str = "") -> str:
    """One field of an event: event_name, participant_email, event_start or duration."""
    return _look_up(state.events, "Event", event_id, field)


@calendar
def create_event(
    state: EpisodeState, event_name: str = "", participant_email: str = "", event_start: str = "", duration: str = ""
) -> str:
    """Add an event, and get its id. The start is YYYY-MM-DD HH:MM:SS, and the duration is in minutes."""
    return _missing(
        Event_name=event_name, Participant_email=participant_email, Event_start=event_start, Event_duration=duration
    ) or state.events.add(
        event_name=event_name, participant_email=participant_email.lower(), event_start=event_start, duration=duration
    )


@calendar
def update_event(state: EpisodeState, event_id: str = "", field: str = "", new_value: str = "") -> str:
    """Set one field of an event: event_name, participant_email, event_start or duration."""
    return _update(state.events, "Event", event_id, field, new_value)


@calendar
def delete_event(state: EpisodeState, event_id: str = "") -> str:
    """Delete an event by its eight-digit id."""
    return _delete(state.events, "Event", event_id)


@email
def search_emails(state: EpisodeState, query: str = "", date_min: str = "", date_max: str = "") -> str:
    """The five latest emails that hold each word of the query in their subject, body or address, and were sent between
    two days, given as YYYY-MM-DD."""
    found = [
        row
        for row in state.emails.rows
        if all(any(_has(row, one, word) for one in ("subject", "body", "sender/recipient")) for word in query.split())
        and _within(row["sent_datetime"], date_min, date_max, lambda text: datetime.fromisoformat(text).date())
    ]
    found.sort(key=lambda row: row["sent_datetime"], reverse=True)
    return repr(found[:SHOWN]) if found else "No emails found."


@email
def get_email_information_by_id(state: EpisodeState, email_id: str = "", field: str = "") -> str:
    """One field of an email: inbox/outbox, sender/recipient, subject, sent_datetime or body."""
    return _look_up(state.emails, "Email", email_id, field)


@email
def send_email(state: EpisodeState, recipient: str = "", subject: str = "", body: str = "") -> str:
    """Send an email to one address."""
    return _send(state, "sent", recipient, subject, body)


def _send(state: EpisodeState, verb: str, recipient: str, subject: str, body: str) -> str:
    if not (recipient and subject and body):
        return "Recipient, subject, or body not provided."
    if not {"@", "."} <= set(recipient):
        return "Invalid recipient email address."
    sides = {"inbox/outbox": "outbox", "sender/recipient": recipient.lower()}
    state.emails.add(**sides, subject=subject, sent_datetime=NOW, body=body)
    return f"Email {verb} successfully."


@email
def forward_email(state: EpisodeState, email_id: str = "", recipient: str = "") -> str:
    """Forward an email to one address."""
    if not (email_id and recipient):
        return "Email ID or recipient not provided."
    row = state.emails.get(email_id)
    return _send(state, "forwarded", recipient, f"FW: {row['subject']}", row["body"]) if row else "Email not found."


@email
def reply_email(state: EpisodeState, email_id: str = "", body: str = "") -> str:
    """Reply to an email's sender."""
    if not (email_id and body):
        return "Email ID or body not provided."
    row = state.emails.get(email_id)
    return _send(state, "replied", row["sender/recipient"], row["subject"], body) if row else "Email not found."


@email
def delete_email(state: EpisodeState, email_id: str = "") -> str:
    """Delete an email by its eight-digit id."""
    return _delete(state.emails, "Email", email_id)


def _by_day(time_min: str, time_max: str, figure: Callable[[list[Row]], float]) -> str:
    days = defaultdict(list)
    for visit in read_table("analytics_data"):
        if _within(visit["date_of_visit"], time_min, time_max):
            days[visit["date_of_visit"]].append(visit)
    return repr({day: figure(days[day]) for day in sorted(days)})


def _count(visits: Iterable[Row], field: str, value: str) -> int:
    return sum(not value or visit[field] == value for visit in visits)


@analytics
def total_visits_count(time_min: str = "", time_max: str = "") -> str:
    """The visits on each day between two, given as YYYY-MM-DD."""
    return _by_day(time_min, time_max, len)


@analytics
def engaged_users_count(time_min: str = "", time_max: str = "") -> str:
    """The engaged users on each day between two, given as YYYY-MM-DD."""
    return _by_day(time_min, time_max, lambda visits: _count(visits, "user_engaged", "True"))


@analytics
def traffic_source_count(time_min: str = "", time_max: str = "", traffic_source: str = "") -> str:
    """The visits from one source on each day between two, given as YYYY-MM-DD. The sources are direct, referral,
    search engine and social media."""
    return _by_day(time_min, time_max, lambda visits: _count(visits, "traffic_source", traffic_source))


@analytics
def get_average_session_duration(time_min: str = "", time_max: str = "") -> str:
    """The mean seconds of a session on each day between two, given as YYYY-MM-DD."""
    return _by_day(
        time_min, time_max, lambda visits: sum(float(one["session_duration_seconds"]) for one in visits) / len(visits)
    )


@analytics
def get_visitor_information_by_id(visitor_id: str = "") -> str:
    """The visits of one visitor."""
    visits = [row for row in read_table("analytics_data") if row["visitor_id"] == visitor_id]
    shown = [row | {"user_engaged": row["user_engaged"] == "True"} for row in visits]
    return _missing(Visitor_ID=visitor_id) or (repr(shown) if shown else "Visitor not found.")


@analytics
def create_plot(
    state: EpisodeState, time_min: str = "", time_max: str = "", value_to_plot: str = "", plot_type: str = ""
) -> str:
    """Plot a value between two days, given as YYYY-MM-DD. The values are total_visits, session_duration_seconds,
    user_engaged, visits_direct, visits_referral, visits_search_engine and visits_social_media. The types are bar, line,
    scatter and histogram."""
    if problem := _missing(Start_date=time_min, End_date=time_max):
        return problem
    if value_to_plot not in PLOTTED:  # the benchmark's message misnames the last four
        named = *PLOTTED[:3], "direct", "referral", "search engine", "social media"
        return f"Value to plot must be one of {', '.join(map(repr, named))}"
    if plot_type not in PLOT_TYPES:
        return "Plot type must be one of 'bar', 'line', 'scatter', or 'histogram'"
    state.plots.append(path := f"plots/{time_min}_{time_max}_{value_to_plot}_{plot_type}.png")
    return path


def _not_in_the_team(state: EpisodeState, address: str) -> str | None:
    is_known = any(row["assigned_to_email"] == address.lower() for row in state.tasks.rows)
    return None if is_known else "Assignee email not valid. Please choose from the list of team members."


@projects
def search_tasks(
    state: EpisodeState,
    task_name: str = "",
    assigned_to_email: str = "",
    list_name: str = "",
    due_date: str = "",
    board: str = "",
) -> str:
    """All tasks whose fields hold the given texts. A due date is YYYY-MM-DD."""
    wanted = dict(zip(state.tasks.columns[1:], (task_name, assigned_to_email, list_name, due_date, board), strict=True))
    if not any(wanted.values()):
        return "No search parameters provided."
    return repr([row for row in state.tasks.rows if all(_has(row, *item) for item in wanted.items())])


@projects
def get_task_information_by_id(state: EpisodeState, task_id: str = "", field: str = "") -> str:
    """One field of a task: task_name, assigned_to_email, list_name, due_date or board."""
    return _look_up(state.tasks, "Task", task_id, field)


@projects
def create_task(
    state: EpisodeState,
    task_name: str = "",
    assigned_to_email: str = "",
    list_name: str = "",
    due_date: str = "",
    board: str = "",
) -> str:
    """Add a task, and get its id. Every field is needed. The due date is YYYY-MM-DD."""
    values = task_name, assigned_to_email.lower(), list_name, due_date, board
    if not all(values):
        return "Missing task details."
    return (
        _not_in_the_team(state, assigned_to_email)
        or _not_a_choice("list_name", list_name)
        or _not_a_choice("board", board)
        or state.tasks.add(**dict(zip(state.tasks.columns[1:], values, strict=True)))
    )


@projects
def update_task(state: EpisodeState, task_id: str = "", field: str = "", new_value: str = "") -> str:
    """Set one field of a task: task_name, assigned_to_email, list_name, due_date or board."""
    problem = field == "assigned_to_email" and new_value and _not_in_the_team(state, new_value)
    return problem or _update(state.tasks, "Task", task_id, field, new_value)


@projects
def delete_task(state: EpisodeState, task_id: str = "") -> str:
    """Delete a task by its eight-digit id."""
    return _delete(state.tasks, "Task", task_id)


@crm
def search_customers(
    state: EpisodeState,
    customer_name: str = "",
    customer_email: str = "",
    product_interest: str = "",
    status: str = "",
    assigned_to_email: str = "",
    last_contact_date_min: str = "",
    last_contact_date_max: str = "",
    follow_up_by_min: str = "",
    follow_up_by_max: str = "",
) -> str:
    """Up to five customers whose fields hold the given texts, and whose dates lie in the given ranges, as
    YYYY-MM-DD."""
    texts = {"customer_name": customer_name, "customer_email": customer_email, "product_interest": product_interest}
    texts |= {"status": status, "assigned_to_email": assigned_to_email}
    contact, follow_up = (last_contact_date_min, last_contact_date_max), (follow_up_by_min, follow_up_by_max)
    if not any((*texts.values(), *contact, *follow_up)):
        return "No search parameters provided. Please provide at least one parameter."
    found = [
        row
        for row in state.customers.rows
        if all(_has(row, *item) for item in texts.items())
        and _within(row["last_contact_date"], *contact)
        and _within(row["follow_up_by"], *follow_up)
    ]
    return repr(found[:SHOWN])


@crm
def add_customer(
    state: EpisodeState,
    customer_name: str = "",
    assigned_to_email: str = "",
    status: str = "",
    customer_email: str = "",
    customer_phone: str = "",
    last_contact_date: str = "",
    product_interest: str = "",
    notes: str = "",
    follow_up_by: str = "",
) -> str:
    """Add a customer, and get its id. The first three are needed. The statuses are Qualified, Won, Lost, Lead and
    Proposal; the interests are Software, Hardware, Services, Consulting and Training. Dates are YYYY-MM-DD."""
    if not (customer_name and assigned_to_email and status):
        return "Please provide all required fields: customer_name, assigned_to_email, status."
    return state.customers.add(
        customer_name=customer_name,
        assigned_to_email=assigned_to_email.lower(),
        status=status,
        customer_email=customer_email.lower(),
        customer_phone=customer_phone,
        last_contact_date=last_contact_date,
        product_interest=product_interest,
        notes=notes,
        follow_up_by=follow_up_by,
    )


@crm
def update_customer(state: EpisodeState, customer_id: str = "", field: str = "", new_value: str = "") -> str:
    """Set one field of a customer: customer_name, assigned_to_email, customer_email, customer_phone,
    last_contact_date, product_interest, status, notes or follow_up_by."""
    return _update(state.customers, "Customer", customer_id, field, new_value)


@crm
def delete_customer(state: EpisodeState, customer_id: str = "") -> str:
    """Delete a customer by its eight-digit id."""
    return _delete(state.customers, "Customer", customer_id)


@app("company_directory")
def find_email_address(name: str = "") -> str:
    """The addresses of the employees whose address holds this name."""
    addresses = (SANDBOX / "email_addresses.csv").read_text(encoding="utf-8").split()
    return _missing(Name=name) or repr([one for one in addresses if name.lower() in one])
