import { listConversations } from "./conversations.js";
import { button, element } from "./dom.js";
import { request } from "./server.js";
import { Trace, openingView, removeButton, stepView } from "./trace.js";

const $ = (id) => document.getElementById(id);
const [tuned, fewShot] = [new Trace("tuned"), new Trace("few-shot")];
const opened = new Set();
let searching;

$("ask-form").onsubmit = (event) => {
  event.preventDefault();
  for (const trace of [tuned, fewShot]) trace.run({ question: $("question").value });
};

function entryView({ episode, fate, why, is_saved }) {
  const key = [episode.task_id, episode.source, episode.round, episode.sample];
  const { question, history, opening, system, tools } = episode;
  const task = { question, history, opening, system, tools, corrects: key };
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
  const view = element(
    "details",
    "entry",
    element("summary", "", element("span", `fate ${fate}`, fate), element("span", "question", episode.question), element("span", "why quiet", why)),
    ...episode.history.map((turn) => element("p", "quiet", `Earlier, ${turn.role}: ${turn.content}`)),
    openingView(opening),
    ...episode.steps.map((step) => stepView(step)),
    element("p", "quiet", facts.join(" ")),
    !episode.arm && correct,
    is_saved && removeButton(key, refreshEpisodes),
  );
  const name = JSON.stringify([key, episode.arm]);
  return Object.assign(view, { open: opened.has(name), ontoggle: () => opened[view.open ? "add" : "delete"](name) });
}

async function listEpisodes(start = 0, count = 0) {
  searching?.abort();
  const { signal } = (searching = new AbortController());
  try {
    const query = new URLSearchParams({ fate: $("fate").value, text: $("text").value, start, count });
    const { total, entries } = await (await request(`episodes?${query}`, undefined, signal)).json();
    $("entries")[start ? "append" : "replaceChildren"](...entries.map(entryView));
    $("count").textContent = `${start + entries.length} of ${total}`;
    $("more").hidden = start + entries.length >= total;
  } catch (error) {
    if (!signal.aborted) $("count").textContent = error.message;
  }
}

function refreshEpisodes() {
  return listEpisodes(0, $("entries").children.length);
}

const scrolled = {};
let shown;

function showView() {
  const lists = { episodes: refreshEpisodes, conversations: listConversations };
  scrolled[shown] = scrollY;
  shown = Object.keys(lists).find((name) => location.hash === `#${name}`) ?? "ask";
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `${shown}-view`;
  scrollTo(0, scrolled[shown] ?? 0);
  lists[shown]?.();
}

$("search-form").oninput = () => listEpisodes();
$("search-form").onsubmit = (event) => event.preventDefault();
$("more").onclick = () => listEpisodes($("entries").children.length);
$("key").onchange = window.onhashchange = showView;
history.scrollRestoration = "manual"; // the browser would scroll before the view is shown
showView();
