import { listConversations } from "./conversations.js";
import { button, element } from "./dom.js";
import { request } from "./server.js";
import { Trace, removeButton, stepView } from "./trace.js";

const $ = (id) => document.getElementById(id);
const [tuned, fewShot] = [new Trace("tuned"), new Trace("few-shot")];
let searching;

$("ask-form").onsubmit = (event) => {
  event.preventDefault();
  for (const trace of [tuned, fewShot]) trace.run({ question: $("question").value });
};

function entryView({ episode, fate, why }) {
  const key = [episode.task_id, episode.source, episode.round, episode.sample];
  const isSaved = episode.source === "student" && !episode.round && !episode.arm;
  const task = { question: episode.question, history: episode.history, system: episode.system, tools: episode.tools, corrects: key };
  const correct = button("Correct it", () => {
    $("question").value = episode.question;
    tuned.show(task, episode.steps);
    tuned.end(episode);
    fewShot.show(task, []);
    location.hash = "ask";
  });
  const facts = [`Task ${episode.task_id}, from ${episode.source}.`];
  if (episode.expected.length) facts.push(`Expected: ${episode.expected.join(" or ")}.`);
  if (episode.verdict) facts.push(`Verdict: ${episode.verdict}`);
  return element(
    "details",
    "entry",
    element("summary", "", element("span", `fate ${fate}`, fate), element("span", "question", episode.question), element("span", "why quiet", why)),
    ...episode.history.map((turn) => element("p", "quiet", `Earlier, ${turn.role}: ${turn.content}`)),
    ...episode.steps.map((step) => stepView(step)),
    element("p", "quiet", facts.join(" ")),
    !episode.arm && correct,
    isSaved && removeButton(key, () => listEpisodes()),
  );
}

async function listEpisodes(start = 0) {
  searching?.abort();
  const { signal } = (searching = new AbortController());
  try {
    const query = new URLSearchParams({ fate: $("fate").value, text: $("text").value, start });
    const { total, entries } = await (await request(`episodes?${query}`, undefined, signal)).json();
    $("entries")[start ? "append" : "replaceChildren"](...entries.map(entryView));
    $("count").textContent = `${start + entries.length} of ${total}`;
    $("more").hidden = start + entries.length >= total;
  } catch (error) {
    if (!signal.aborted) $("count").textContent = error.message;
  }
}

function showView() {
  const lists = { episodes: listEpisodes, conversations: listConversations };
  const view = Object.keys(lists).find((name) => location.hash === `#${name}`) ?? "ask";
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `${view}-view`;
  lists[view]?.();
}

$("search-form").oninput = () => listEpisodes();
$("search-form").onsubmit = (event) => event.preventDefault();
$("more").onclick = () => listEpisodes($("entries").children.length);
$("key").onchange = window.onhashchange = showView;
showView();
