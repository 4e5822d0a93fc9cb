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

// A button that calls the server. Its error stands beside it until the next try.
export function callButton(label, call) {
  const error = element("p", "bad");
  const node = button(label, () => {
    error.remove();
    call().catch((cause) => node.after(Object.assign(error, { textContent: cause.message })));
  });
  return node;
}

export function removeButton(key, onRemoved) {
  return callButton("Remove this save", () => request("corrections/remove", { key }).then(onRemoved));
}

export function openingView(opening) {
  return opening && element("p", "opening quiet", opening);
}

// One model's episode, as it arrives.
export class Trace {
  constructor(side) {
    this.side = side;
    this.list = element("div", "steps");
    this.ending = element("div", "ending");
    this.ending.role = "status";
    document.getElementById(side).append(this.list, this.ending);
    this.restore(JSON.parse(sessionStorage.getItem(side)));
    // So that leaving the page, or reloading it, loses nothing.
    addEventListener("pagehide", () => sessionStorage.setItem(side, JSON.stringify({ task: this.task, steps: this.steps, episode: this.episode })));
  }

  restore(left) {
    if (!left?.task) return;
    this.show(left.task, left.steps);
    if (left.episode) this.end(left.episode);
  }

  show(task, steps) {
    this.running?.abort(); // the server then stops that episode
    Object.assign(this, { task, steps: [], episode: null });
    this.list.replaceChildren(element("div", "", element("p", "asked", task.question), openingView(task.opening)));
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
    const save = callButton("Save for training", async () => {
      const { file, key, dropped } = await (await request("corrections", { ...this.task, steps: this.steps })).json();
      const saved = dropped
        ? element("p", "saved bad", `Saved to ${file}, but it will not be trained on: ${dropped}. `)
        : element("p", "saved good", `Saved to ${file}, for the next training. `);
      saved.append(removeButton(key, () => saved.replaceWith(save)));
      save.replaceWith(saved);
    });
    this.ending.replaceChildren(element("p", "answer", episode.answer), save);
  }

  say(text, className) {
    this.ending.replaceChildren(element("p", className, text));
  }
}
