"""Writes shop.sql, questions.csv and exemplars.jsonl beside this file. All their content is invented."""

import csv
import json
from itertools import product
from pathlib import Path
from random import Random

QUESTIONS = 320
TOWNS = ["Bergen", "Cork", "Ghent", "Graz", "Leeds", "Lyon", "Porto", "Riga", "Turin", "Malmo", "Basel", "Split"]
STYLES = ["alpine", "coastal", "forest", "summit", "trail", "winter", "desert", "river"]
WARES = ["tent", "stove", "lantern", "hammock", "backpack", "kettle", "tarp", "flask"]
WORDINGS = {
    "status": [
        "What is the status of order {}?",
        "Hi, could you check the status of my order, number {}?",
        "Order {}: status please",
        "I placed order {} last week. What state is it in?",
        "Any update on the status of #{}?",
    ],
    "paid": [
        "How much did I pay for order {}?",
        "I lost the receipt for order {}. What was the total?",
        "What was I charged for #{}?",
        "I don't want a refund, I just need the amount paid on order {}.",
        "Total for order {}, please.",
    ],
    "price": [
        "How much is the {}?",
        "What does your {} cost?",
        "Hello, I need the price of the {}.",
        "I'm thinking of buying the {}. What would I pay?",
        "{} price?",
    ],
    "stock": [
        "How many of the {} are in stock?",
        "What is your stock of the {}?",
        "Our club wants the {}. How many do you have?",
        "How many units of the {} are left?",
        "{}: number in stock?",
    ],
    "latest": [
        "I am customer {}. What is the number of my latest order?",
        "Which order did customer {} place last?",
        "I forgot my last order number. My customer code is {}.",
        "Most recent order for {}, please.",
        "Account {} here, what's my newest order?",
    ],
    "parcel": [
        "In which town is the parcel of order {}?",
        "Where is the parcel for my order {} right now?",
        "Please track order {}. Which town has it reached?",
        "Order {} still hasn't come. Where is the package?",
        "Can you locate the package for #{}?",
    ],
    "refund": [
        "Please refund order {}. How much do I get back?",
        "Order {} is not what I wanted. Refund it and tell me the amount.",
        "I want my money back for #{}. How much will that be?",
        "Cancel and refund order {}, and confirm the sum.",
        "Refund {} please. What amount is returned?",
    ],
}

random = Random(0)
products = {" ".join(name): (random.randint(9, 240), random.randint(2, 90)) for name in product(STYLES, WARES)}
numbers = sorted(random.sample(range(1000, 9999), 200))
parcels = {f"P{code}": random.choice(TOWNS) for code in random.sample(range(100, 999), len(numbers))}
orders = {}
for number, parcel in zip(numbers, parcels, strict=True):
    item, status = random.choice(list(products)), random.choice(["packed", "shipped", "delayed", "delivered"])
    orders[number] = f"C{random.randint(100, 199)}", item, status, products[item][0] * random.randint(1, 3), parcel
latest = {order[0]: number for number, order in orders.items()}


def solution(topic, subject):
    """The calls that answer a question, each with its thought and result, and the answer."""
    if topic in ("price", "stock"):
        found = dict(zip(("price", "stock"), products[subject], strict=True))
        return [(f"I need the {topic} of the {subject}.", "find_product", subject, found)], found[topic]
    if topic == "latest":
        thought = f"I need the latest order of customer {subject}."
        return [(thought, "latest_order", subject, {"number": latest[subject]})], latest[subject]
    order = dict(zip(("item", "status", "paid", "parcel"), orders[subject][1:], strict=True))
    if topic == "refund":
        return [("The customer asks for a refund.", "refund", subject, {"refunded": order["paid"]})], order["paid"]
    need = {"status": "the status", "paid": "the amount paid", "parcel": "the parcel code"}[topic]
    calls = [(f"I need {need} of order {subject}.", "find_order", subject, order)]
    if topic != "parcel":
        return calls, order[topic]
    town = parcels[order["parcel"]]
    return [*calls, (f"Now I track the parcel {order['parcel']}.", "track", order["parcel"], {"town": town})], town


def drawn_questions():
    """The topics take turns, and none is asked twice about one thing."""
    subjects = {"price": products, "stock": products, "latest": latest}
    pools = {topic: random.sample(list(subjects.get(topic, orders)), 60) for topic in WORDINGS}
    for turn, topic in product(range(60), WORDINGS):
        subject = pools[topic][turn]
        yield topic, subject, WORDINGS[topic][turn % 5].format(subject)


def insert(table, rows):
    return f"INSERT INTO {table} VALUES\n" + ",\n".join(map(repr, rows)) + ";\n"


def write(folder):
    (folder / "shop.sql").write_text(
        "CREATE TABLE products (name TEXT PRIMARY KEY, price INT, stock INT);\n"
        "CREATE TABLE parcels (code TEXT PRIMARY KEY, town TEXT);\n"
        "CREATE TABLE orders (number INT PRIMARY KEY, customer TEXT, item TEXT, status TEXT, paid INT, parcel TEXT);\n"
        + insert("products", ((name, *row) for name, row in products.items()))
        + insert("parcels", parcels.items())
        + insert("orders", ((number, *row) for number, row in orders.items()))
    )
    questions, shown = list(drawn_questions()), 2 * len(WORDINGS)
    with (folder / "exemplars.jsonl").open("w") as file:
        for topic, subject, question in questions[:shown]:
            calls, answer = solution(topic, subject)
            steps = [
                {"thought": thought, "tool": tool, "input": str(given), "observation": json.dumps(result)}
                for thought, tool, given, result in calls
            ]
            steps.append({"thought": f"The answer is {answer}.", "tool": "finish", "input": str(answer)})
            print(json.dumps({"question": question, "steps": steps}), file=file)
    with (folder / "questions.csv").open("w", newline="") as file:
        sheet = csv.writer(file, lineterminator="\n")
        sheet.writerow(["Ticket", "Message", "Answer", "Topic", "Must call", "Must not call"])
        for ticket, (topic, subject, question) in enumerate(questions[shown : shown + QUESTIONS], 1):
            rules = [f"refund[{subject}]", ""] if topic == "refund" else ["", "refund"]
            sheet.writerow([f"T{ticket}", question, solution(topic, subject)[1], topic, *rules])


if __name__ == "__main__":
    write(Path(__file__).parent)
