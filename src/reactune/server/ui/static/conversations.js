import { element } from "./dom.js";
import { request } from "./server.js";
import { dayBars, showStanding } from "./standing.js";
import { callButton, stepView } from "./trace.js";

const $ = (id) => document.getElementById(id);
const NOTHING_YET = "None. They come from `reactune record`, and from serving with --mode shadow or cascade.";
let listing;

function toolRows(tools) {
  const share = (part, whole) => (whole ? `${part} of ${whole}` : "");
  const row = (tag, ...cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = tools.map((one) => row("td", one.tool === "finish" ? "(reply)" : one.tool, share(one.agreed, one.compared), dayBars(one.by_day), share(one.taken, one.taken + one.handed_over)));
  return rows.length ? [row("th", "Route", "In a shadow or the control group, the student agreed", "Day by day", "In the cascade, the student took"), ...rows] : [];
}

function proposalView({ author, confidence, doubt, proposed, agrees }) {
  const sure = confidence === null ? "" : ` The student's confidence: ${confidence.toFixed(2)}`;
  const otherwise = agrees === false && element("p", "bad proposed", "The student would have written: ", element("code", "", proposed));
  return element("div", "", element("p", "quiet author", `By the ${author}.${sure}${doubt && ` (${doubt})`}${agrees ? ". It agrees." : ""}`), otherwise);
}

function conversationView({ ids, question, steps, proposals, is_right }) {
  const verdict = element("span", "fate");
  const show = (right) => Object.assign(verdict, right === null ? { textContent: "unjudged" } : { textContent: right ? "right" : "wrong", className: `fate ${right ? "good" : "bad"}` });
  const mark = (label, right) => callButton(label, () => request("conversations/verdict", { ids, is_right: right }).then(() => show(right)));
  show(is_right);
  const own = Object.values(proposals);
  const counts = [
    ["handed over", own.filter((one) => one.mode === "cascade" && one.author === "teacher").length],
    ["disagreed", own.filter((one) => one.agrees === false).length],
  ];
  const why = counts.filter(([, count]) => count).map(([what, count]) => `${count} ${what}`);
  const views = steps.map((step, place) => {
    const view = stepView(step);
    if (proposals[place]) view.append(proposalView(proposals[place]));
    return view;
  });
  return element(
    "details",
    "entry",
    element("summary", "", verdict, element("span", "question", question), element("span", "why quiet", why.join(", "))),
    ...views,
    element("div", "", mark("Mark right", true), " ", mark("Mark wrong", false)),
  );
}

export async function listConversations(start = 0) {
  listing?.abort();
  const { signal } = (listing = new AbortController());
  try {
    const query = new URLSearchParams({ show: $("which").value, start });
    const { total, entries, tools } = await (await request(`conversations?${query}`, undefined, signal)).json();
    if (!start) showStanding($("standing"), await (await request("cascade", undefined, signal)).json());
    $("tools").replaceChildren(...toolRows(tools));
    $("conversations-list")[start ? "append" : "replaceChildren"](...entries.map(conversationView));
    $("conversation-count").textContent = total ? `${start + entries.length} of the latest ${total}` : NOTHING_YET;
    $("more-conversations").hidden = start + entries.length >= total;
  } catch (error) {
    if (!signal.aborted) $("conversation-count").textContent = error.message;
  }
}

$("which").onchange = () => listConversations();
$("more-conversations").onclick = () => listConversations($("conversations-list").children.length);
