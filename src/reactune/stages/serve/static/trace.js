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
    Object.assign(this, { task, steps: [] });
    this.list.replaceChildren();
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
    const before = [...this.steps];
    const thought = Object.assign(element("textarea", "thought"), { value: step.thought, rows: 1, ariaLabel: "Thought" });
    const runOn = button("Run on from here", () => this.run(this.task, before, thought.value.trim()));
    runOn.hidden = true;
    thought.oninput = () => (runOn.hidden = false);
    thought.placeholder = "No thought. Write one to steer this step.";
    this.steps.push(step);
    this.list.append(stepView(step, !step.parallel && element("div", "", thought, runOn)));
  }

  end(episode) {
    if (episode.answer === null) return this.say(ENDINGS[episode.stop_reason] ?? "No answer.", "bad");
    const save = button("Save for training", async () => {
      try {
        const { file } = await (await request("corrections", { ...this.task, steps: this.steps })).json();
        save.replaceWith(element("p", "good", `Saved to ${file}. The next training filters it with the rest.`));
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
