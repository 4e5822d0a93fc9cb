import { element, prose } from "./dom.js";
import { request } from "./server.js";
import { dayBars, showStandings } from "./standing.js";
import { callButton, callView, stepView } from "./trace.js";

const $ = (id) => document.getElementById(id);
const NOTHING_YET = "None. They come from `reactune record`, and from serving with --mode shadow or cascade.";
const MILLISECONDS_BETWEEN_LOOKS = 5000;
const list = $("conversations-list");
let listing = new AbortController();

const get = async (path, query = {}) => (await request(`${path}?${new URLSearchParams(query)}`, undefined, listing.signal)).json();

function toolRows(tools) {
  const share = (part, whole) => (whole ? `${part} of ${whole}` : "");
  const row = (tag, ...cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = tools.map((one) => row("td", one.tool === "finish" ? "(reply)" : one.tool, share(one.agreed, one.compared), dayBars(one.by_day), share(one.taken, one.taken + one.handed_over)));
  return rows.length ? [row("th", "Route", "In a shadow or the control group, the student agreed", "Day by day", "In the cascade, the student took"), ...rows] : [];
}

function writtenView(proposed) {
  const [, tool, input] = proposed.match(/^([^[\]\n]+)\[(.*)\]$/s) ?? [];
  return tool ? callView(tool, input) : element("code", "", prose(proposed));
}

function proposalView({ mode, author, confidence, doubt, proposed, agrees }) {
  const isHandover = mode === "cascade" && author === "teacher";
  const who = isHandover ? `Handed over to the teacher: ${doubt}.` : `By the ${author}.`;
  const sure = confidence === null ? "" : ` The student's confidence: ${confidence.toFixed(2)}${doubt && !isHandover ? ` (${doubt})` : ""}.`;
  const otherwise = !agrees && proposed && element("p", "bad proposed", "The student would have written: ", writtenView(proposed));
  return element("div", "proposal", element("p", "quiet author", who, sure, agrees && " It agrees."), otherwise);
}

async function showSteps(place, number) {
  try {
    const { pieces, problems } = await (await request(`conversation?number=${number}`)).json();
    const views = pieces.flatMap(({ question, steps }) => [
      element("p", "asked", prose(question)),
      ...steps.map(([step, proposal]) => stepView(step, undefined, proposal && proposalView(proposal))),
    ]);
    place.replaceChildren(...views, ...problems.map((text) => element("p", "bad", text)));
  } catch (error) {
    place.replaceChildren(element("p", "bad", error.message));
  }
}

function conversationView(summary) {
  const { number, id, began, agent, question, handovers, disagreements } = summary;
  const verdict = element("span", "fate");
  const mark = (label, is_right) => callButton(label, async () => show(await (await request("conversations/verdict", { number, is_right })).json()));
  const clear = mark("Clear the mark", null);
  function show({ is_right, is_marked }) {
    const [textContent, tone] = is_right === null ? ["unjudged", ""] : is_right ? ["right", "good"] : ["wrong", "bad"];
    Object.assign(verdict, { textContent, className: `fate ${tone}` });
    clear.hidden = !is_marked;
  }
  show(summary);
  const why = [handovers && `${handovers} handed over`, disagreements && `${disagreements} disagreed`].filter(Boolean);
  const start = new Date(1000 * began);
  const time = Object.assign(element("time", "", start.toLocaleString()), { dateTime: start.toISOString() });
  const facts = element("span", "facts quiet", time, " · ", element("code", "", id), !$("agent").hidden && agent && ` · ${agent}`);
  const steps = element("div", "");
  const view = element(
    "details",
    "entry",
    element("summary", "", verdict, element("span", "question", prose(question)), element("span", "why quiet", why.join(", ")), facts),
    steps,
    element("div", "", mark("Mark right", true), " ", mark("Mark wrong", false), " ", clear),
  );
  return Object.assign(view, { number, ontoggle: () => view.open && showSteps(steps, number) });
}

function page(bounds) {
  const agent = $("agent").value ? { agent: $("agent").value } : {};
  return get("conversations", { show: $("which").value, text: $("words").value, ...agent, ...bounds });
}

// One listing at a time, so that no row is added twice.
async function listed(work) {
  listing.abort();
  const { signal } = (listing = new AbortController());
  try {
    await work();
    const isFiltered = $("which").value !== "all" || $("words").value || $("agent").value;
    $("conversation-count").textContent = list.children.length ? `The latest ${list.children.length}` : isFiltered ? "None matches." : NOTHING_YET;
  } catch (error) {
    if (!signal.aborted) $("conversation-count").textContent = error.message;
  }
}

async function addOlder(bounds = { before: list.lastChild.number }) {
  const { entries, has_more } = await page(bounds);
  list[bounds.before ? "append" : "replaceChildren"](...entries.map(conversationView));
  $("more-conversations").hidden = !has_more;
}

const newer = () => page({ after: list.firstChild?.number ?? 0 });

async function addNewer() {
  const { entries, has_more } = await newer();
  list.prepend(...entries.map(conversationView));
  $("new-conversations").hidden = !has_more;
}

export function listConversations() {
  return listed(async () => {
    const [{ tools, agents }, standings] = await Promise.all([get("conversations/counts"), get("cascade")]);
    showStandings($("standing"), standings);
    $("tools").replaceChildren(...toolRows(tools));
    const chosen = $("agent").value;
    $("agent").replaceChildren(new Option("all agents", ""), ...agents.map((name) => new Option(name, name, false, name === chosen)));
    $("agent").hidden = agents.length < 2;
    $("new-conversations").hidden = true;
    await addOlder({});
  });
}

// New rows would move what is being read, so they wait for a click.
setInterval(async () => {
  if (document.hidden || $("conversations-view").hidden || $("words").value || !$("new-conversations").hidden) return;
  const { entries } = await newer().catch(() => ({ entries: [] }));
  $("new-conversations").hidden = !entries.length;
}, MILLISECONDS_BETWEEN_LOOKS);

let typing;
$("words").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(listConversations, 300);
};
$("which").onchange = $("agent").onchange = listConversations;
$("conversation-form").onsubmit = (event) => event.preventDefault();
$("new-conversations").onclick = () => listed(addNewer);
$("more-conversations").onclick = () => listed(() => addOlder().then(addNewer));
