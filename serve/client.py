"""Ask a served student, with OpenAI's own client (pip install openai). Usage: client.py QUESTION [URL]"""

import os
import sys

from openai import OpenAI


def ask(question, url="http://localhost:8000/v1"):
    client = OpenAI(base_url=url, api_key=os.environ.get("REACTUNE_API_KEY", "none"))
    reply = client.chat.completions.create(model="student", messages=[{"role": "user", "content": question}])
    for step in reply.reactune["steps"][:-1]:
        print(f"{step['tool']}({step['input']}) -> {step['observation']}")
    if not reply.reactune["answered"]:
        sys.exit(f"No answer ({reply.reactune['stop_reason']}). An app would ask its large model now.")
    print(reply.choices[0].message.content)


if __name__ == "__main__":
    ask(*sys.argv[1:])
