import { button, element, prose } from "./dom.js";
import { events, request } from "./server.js";

const ENDINGS = { finished: "No answer: this tool is known only from a log, and cannot run here.", max_steps: "No answer: it ran out of steps.", context_full: "No answer: its context is full." };

// The tool's name and the brackets stay where they are, whichever way the input reads.
export function callView(tool, input) {
  return element("code", "action", `${tool}[`, prose(input), "]");
}

// `about` stands between the step and what came of it.
export function stepView(step, thought = element("p", "thought", prose(step.thought)), about = null) {
  const input = typeof step.input === "string" ? step.input : JSON.stringify(step.input ?? "");
  const move = step.tool ? callView(step.tool, input) : prose(step.reply);
  const observation = step.observation && element("p", step.fault ? "observation bad" : "observation quiet", step.tool === "finish" && "User: ", prose(step.observation));
  return element("div", "step", thought, element("p", "", move), about, observation);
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

export function mayReplace(...traces) {
  const edited = traces.find(({ draft }) => draft.isEdited && !draft.saved);
  return !edited || confirm(`Your edits of “${edited.draft.task.question.slice(0, 80)}” are not saved. Discard them?`);
}

const BLANK = {
  task: null,
  steps: [],
  episode: null, // once it has ended
  typed: [], // the places of the thoughts that were typed, and not yet run on from
  isEdited: false,
  saved: null, // the server's word on it, while what is shown is what it holds
  earlier: null, // the draft that this one was run on from
};

// One model's episode, as it arrives and as a person edits it.
export class Trace {
  constructor(side, onSave) {
    Object.assign(this, { side, onSave, draft: BLANK });
    this.list = element("fieldset", "steps");
    this.ending = element("div", "ending");
    this.ending.role = "status";
    document.getElementById(side).append(this.list, this.ending);
    const left = JSON.parse(sessionStorage.getItem(side));
    if (left?.task) this.show(left);
    // So that leaving the page, or reloading it, loses nothing.
    addEventListener("pagehide", () => sessionStorage.setItem(side, JSON.stringify(this.lasting)));
  }

  // Until running on has ended, the draft that it started from is the one to keep.
  get lasting() {
    return this.draft.episode ? this.draft : (this.draft.earlier ?? this.draft);
  }

  show(draft) {
    this.running?.abort(); // the server then stops that episode
    this.draft = { ...BLANK, ...draft };
    const { task, steps } = this.draft;
    const heading = element("div", "", element("p", "asked", prose(task.question)), openingView(task.opening));
    this.list.replaceChildren(heading, ...steps.map((step, place) => this.editableView(step, place)));
    this.showEnding();
  }

  change(fields) {
    this.draft = { ...this.draft, ...fields };
  }

  ask(task) {
    this.show({ task });
    this.run(null).catch((error) => this.ending.replaceChildren(element("p", "bad", error.message)));
  }

  runOn(place) {
    const { task, steps, typed } = this.draft;
    const earlier = { ...this.draft, earlier: null };
    this.show({ task, steps: steps.slice(0, place), typed: typed.filter((one) => one < place), isEdited: true, earlier });
    this.run(steps[place].thought).catch((error) => {
      this.show(earlier);
      this.list.querySelectorAll(".step")[place].firstChild.append(element("p", "bad", `It could not run on: ${error.message}`));
    });
  }

  async run(thought) {
    const { signal } = (this.running = new AbortController());
    const { task, steps } = this.draft;
    this.ending.prepend(element("p", "quiet", "Working…"));
    try {
      for await (const { step, episode } of events(await request("ask", { ...task, side: this.side, steps, thought }, signal))) {
        if (signal.aborted) return;
        if (step) {
          this.list.append(this.editableView(step, this.draft.steps.length));
          this.change({ steps: [...this.draft.steps, step] });
        } else {
          this.change({ episode });
          this.showEnding();
        }
      }
    } catch (error) {
      if (!signal.aborted && !this.draft.episode) throw error;
    }
  }

  editableView(step, place) {
    const thought = Object.assign(element("textarea", "thought"), { value: step.thought, rows: 1, ariaLabel: "Thought" });
    const runOn = button("Run on from here", () => this.runOn(place));
    runOn.hidden = !this.draft.typed.includes(place);
    thought.oninput = () => {
      const steps = this.draft.steps.with(place, { ...step, thought: thought.value.trim(), edited: true });
      this.change({ steps, typed: [...new Set(this.draft.typed).add(place)], isEdited: true, saved: null });
      runOn.hidden = false;
      if (this.draft.episode) this.showEnding();
    };
    thought.placeholder = "No thought. Write one to steer this step.";
    return stepView(step, !step.parallel && element("div", "", thought, runOn));
  }

  showEnding(notice) {
    const { episode, earlier } = this.draft;
    const undo = earlier && element("p", "", button("Back to the earlier steps", () => this.goBack()));
    this.ending.replaceChildren(element("div", "", episode && this.outcomeView(notice), undo));
    this.list.disabled = this.lasting !== this.draft; // what was typed now would go with a failure
  }

  outcomeView(notice) {
    const { answer, stop_reason } = this.draft.episode;
    if (answer === null) return element("p", "bad", ENDINGS[stop_reason] ?? "No answer.");
    return element("div", "", element("p", "answer", prose(answer)), notice && element("p", "notice bad", notice), this.saveView());
  }

  goBack() {
    const hasTyped = this.draft.typed.some((place) => this.draft.steps[place].thought !== this.draft.earlier.steps[place]?.thought);
    if (!hasTyped || mayReplace(this)) this.show(this.draft.earlier);
  }

  saveView() {
    const { task, steps, saved } = this.draft;
    if (!saved) {
      return callButton("Save for training", async () => {
        const saved = await (await request("corrections", { ...task, steps })).json();
        if (this.draft.steps === steps) {
          this.change({ saved });
          this.showEnding();
        }
        this.onSave();
      });
    }
    const remove = removeButton(saved.key, () => {
      this.updateSave(saved, null);
      this.onSave();
    });
    return saved.dropped
      ? element("p", "saved bad", `Saved to ${saved.file}, but it will not be trained on: ${saved.dropped}. `, remove)
      : element("p", "saved good", `Saved to ${saved.file}, for the next training. `, remove);
  }

  updateSave(was, saved, notice) {
    if (this.draft.saved !== was || JSON.stringify(saved) === JSON.stringify(was)) return;
    this.change({ saved });
    this.showEnding(notice);
  }

  // A save can be replaced or removed from the other column, from Episodes, or in another tab.
  async checkSave() {
    const was = this.draft.saved;
    if (!was) return;
    const saves = await (await request("corrections")).json();
    const saved = saves.find(({ key }) => JSON.stringify(key) === JSON.stringify(was.key)) ?? null;
    this.updateSave(was, saved, !saved && "This is no longer saved: a later save replaced it, or it was removed.");
  }
}
