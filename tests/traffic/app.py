"""Traffic that is put straight into a run's store, as its proxy would."""

import time
import uuid
from contextlib import closing, contextmanager

from reactune.core.text import digest
from reactune.logs.recorded import Recorded
from reactune.run import Run
from reactune.store.folder import RunFolder
from reactune.traffic.agents import Agents
from reactune.traffic.database import Database
from reactune.traffic.exchanges import Exchange, add_exchange
from reactune.traffic.verdicts import add_verdict
from tests.support import completion, read_lines, tool_call

RULES = "You sell tea.\nBe brief, and always give the price in euros."


def tools(*names):
    parameters = {"type": "object", "properties": {"tins": {"type": "integer"}}}
    return [{"type": "function", "function": {"name": name, "parameters": parameters}} for name in names]


class Chat:
    def __init__(self, app, system, offered, user, name, agent):
        self.app, self.fields, self.name, self.agent = app, {"tools": offered, "user": user}, name, agent
        self.messages, self.ids = [{"role": "system", "content": system}], []

    def ask(self, text, reply, when=None):
        """Return the response's id. A reply is a text, or a call's tool and arguments."""
        last = self.messages[-1]
        role = (
            {"role": "tool", "tool_call_id": last["tool_calls"][0]["id"]}
            if last.get("tool_calls")
            else {"role": "user"}
        )
        self.messages.append(role | {"content": text})
        self.ids.append(name := uuid.uuid4().hex)
        calls = {} if isinstance(reply, str) else {"tool_calls": [tool_call(reply[0], f"call_{name}", **reply[1])]}
        response = completion(None if calls else reply, **calls)[1] | {"id": name}
        recorded = Recorded.of(name, {"messages": self.messages, **self.fields}, [response], self.name)
        recorded.time = when or recorded.time
        exchange = Exchange.of(recorded)
        exchange.set_text(recorded)
        exchange.agent = self.agent
        with self.app.database.writing() as connection:
            add_exchange(connection, exchange, self.app.agents)
        self.messages.append(response["choices"][0]["message"])
        return name


class App:
    def __init__(self, folder, database):
        self.folder, self.database, self.agents = folder, database, Agents()

    def chat(self, system=RULES, offered=("quote",), user=None, name=None, agent=None):
        return Chat(self, system, tools(*offered), user, name, agent)

    def buy(self, tins, success=True, question="What do {} tins cost?", tool="quote", when=None, **options):
        chat = self.chat(offered=[tool], **options)
        chat.ask(question.format(tins), (tool, {"tins": tins}), when)
        name = chat.ask(str(6 * tins), str(6 * tins), when)
        if success is not None:
            self.judge(name, success)
        return chat

    def judge(self, name, success):
        with self.database.writing() as connection:
            return add_verdict(connection, digest(name), float(success), time.time())

    def imported(self, **settings):
        with Run.reopen(self.folder, settings, quiet=False) as run, run.locked(only_traffic=True):
            run.import_traffic()
        return read_lines(self.folder / "episodes.jsonl")


@contextmanager
def app_of(folder, settings=None):
    if not folder.exists():
        with Run.open(None, folder, settings, quiet=True) as run, run.locked():
            run.begin_recording()
    with closing(Database.of(RunFolder(folder))) as database:
        yield App(folder, database)
