import { listConversations } from "./conversations.js";
import { button, element, prose } from "./dom.js";
import { request } from "./server.js";
import { Trace, mayReplace, openingView, removeButton, stepView } from "./trace.js";

const $ = (id) => document.getElementById(id);
const [tuned, fewShot] = [new Trace("tuned", checkSaves), new Trace("few-shot", checkSaves)];
const opened = new Set();
let searching;

function checkSaves() {
  // Whatever else is asked of the server will say that it is down.
  for (const trace of [tuned, fewShot]) trace.checkSave().catch(() => {});
}

$("ask-form").onsubmit = (event) => {
  event.preventDefault();
  if (!mayReplace(tuned, fewShot)) return;
  for (const trace of [tuned, fewShot]) trace.ask({ question: $("question").value });
};

function entryView({ episode, fate, why, is_saved }) {
  const key = [episode.task_id, episode.source, episode.round, episode.sample];
  const { question, history, opening, system, tools } = episode;
  const task = { question, history, opening, system, tools, corrects: key };
  const correct = button("Correct it", () => {
    if (!mayReplace(tuned, fewShot)) return;
    $("question").value = episode.question;
    tuned.show({ task, steps: episode.steps, episode });
    fewShot.show({ task });
    location.hash = "ask";
  });
  const facts = [`Task ${episode.task_id}, from ${episode.source}.`];
  if (episode.expected.length) facts.push(`Expected: ${episode.expected.join(" or ")}.`);
  if (episode.verdict) facts.push(`Verdict: ${episode.verdict}`);
  const view = element(
    "details",
    "entry",
    element("summary", "", element("span", `fate ${fate}`, fate), element("span", "question", prose(episode.question)), element("span", "why quiet", why)),
    ...episode.history.map((turn) => element("p", "quiet", `Earlier, ${turn.role}: `, prose(turn.content))),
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
  const lists = { ask: checkSaves, episodes: refreshEpisodes, conversations: listConversations };
  scrolled[shown] = scrollY;
  shown = Object.keys(lists).find((name) => location.hash === `#${name}`) ?? "ask";
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `${shown}-view`;
  scrollTo(0, scrolled[shown] ?? 0);
  lists[shown]();
}

$("search-form").oninput = () => listEpisodes();
$("search-form").onsubmit = (event) => event.preventDefault();
$("more").onclick = () => listEpisodes($("entries").children.length);
$("key").onchange = window.onhashchange = showView;
window.onfocus = checkSaves;
history.scrollRestoration = "manual"; // the browser would scroll before the view is shown
showView();
