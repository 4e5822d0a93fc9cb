import { button, element } from "./dom.js";
import { events, request } from "./server.js";

const ENDINGS = { finished: "No answer: this tool is known only from a log, and cannot run here.", max_steps: "No answer: it ran out of steps.", context_full: "No answer: its context is full." };

export function stepView(step, thought = element("p", "thought", step.thought)) {
  const input = typeof step.input === "string" ? step.input : JSON.stringify(step.input ?? "");
  const move = step.tool ? element("code", "action", `${step.tool}[${input}]`) : step.reply;
  const seen = step.tool === "finish" ? `User: ${step.observation}` : step.observation;
  const observation = step.observation && element("p", step.fault ? "observation bad" : "observation quiet", seen);
  return element("div", "step", thought, element("p", "", move), observation);
}

export function removeButton(key, onRemoved) {
  const remove = button("Remove this save", () =>
    request("corrections/remove", { key }).then(onRemoved, (error) => remove.after(element("p", "bad", error.message))),
  );
  return remove;
}

// One model's episode, as it arrives.
export class Trace {
  constructor(side) {
    this.side = side;
    this.list = element("div", "steps");
    this.ending = element("div", "ending");
    this.ending.role = "status";
    document.getElementById(side).append(this.list, this.ending);
  }

  show(task, steps) {
    this.running?.abort(); // the server then stops that episode
    Object.assign(this, { task, steps: [], episode: null });
    this.list.replaceChildren(element("p", "asked", task.question));
    this.ending.replaceChildren();
    steps.forEach((step) => this.add(step));
  }

  async run(task, steps = [], thought = null) {
    this.show(task, steps);
    const { signal } = (this.running = new AbortController());
    this.say("Working…", "quiet");
    try {
      for await (const event of events(await request("ask", { ...task, side: this.side, steps, thought }, signal))) {
        if (signal.aborted) return;
        event.step ? this.add(event.step) : this.end(event.episode);
      }
    } catch (error) {
      if (!signal.aborted) this.say(error.message, "bad");
    }
  }

  add(step) {
    const place = this.steps.push(step) - 1;
    const thought = Object.assign(element("textarea", "thought"), { value: step.thought, rows: 1, ariaLabel: "Thought" });
    const runOn = button("Run on from here", () => this.run(this.task, this.steps.slice(0, place), thought.value.trim()));
    runOn.hidden = true;
    thought.oninput = () => {
      this.steps[place] = { ...step, thought: thought.value.trim(), edited: true };
      runOn.hidden = false;
      if (this.episode) this.end(this.episode); // what was saved is no longer what is shown
    };
    thought.placeholder = "No thought. Write one to steer this step.";
    this.list.append(stepView(step, !step.parallel && element("div", "", thought, runOn)));
  }

  end(episode) {
    this.episode = episode;
    if (episode.answer === null) return this.say(ENDINGS[episode.stop_reason] ?? "No answer.", "bad");
    const save = button("Save for training", async () => {
      try {
        const { file, key } = await (await request("corrections", { ...this.task, steps: this.steps })).json();
        const saved = element("p", "good", `Saved to ${file}. The next training filters it with the rest. `);
        saved.append(removeButton(key, () => saved.replaceWith(save)));
        save.replaceWith(saved);
      } catch (error) {
        this.ending.append(element("p", "bad", error.message));
      }
    });
    this.ending.replaceChildren(element("p", "answer", episode.answer), save);
  }

  say(text, className) {
    this.ending.replaceChildren(element("p", className, text));
  }
}
